"""What the tasks must know of lm-eval's API clients, and of the server behind them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ihtox_eval.io.server import Server, api_root, key_header

_CLIENT_WINDOW = 2047  # lm-eval's completion clients cut prompts to this unless given max_length


class Windows(NamedTuple):
    """The most tokens of a prompt and its answer together, where we know of a limit."""

    text: int | None = None
    chat: int | None = None  # lm-eval itself never cuts chat messages

    def of(self, prompt: object) -> int | None:
        return self.text if isinstance(prompt, str) else self.chat


def _address(metadata: Mapping[str, Any]) -> str:
    return str(metadata.get("base_url", "")).rstrip("/")


def is_served(metadata: Mapping[str, Any]) -> bool:
    """Whether `base_url` names an OpenAI-compatible server, and not Anthropic's."""
    url = _address(metadata)
    return url.startswith(("http://", "https://")) and not url.endswith("/messages")


def api_windows(metadata: Mapping[str, Any], checkpoint: int | None = None) -> Windows:
    """The tighter of the client's limit and the server's. `checkpoint` is the model's own."""
    given = metadata.get("max_length") or metadata.get("max_model_len")
    served = served_window(metadata)
    client = given or checkpoint
    has_tokenizer = metadata.get("tokenizer_backend", "auto") not in (None, "None", "none")
    is_ours = is_served(metadata) and not _address(metadata).endswith("/completions")
    if metadata.get("tokenized_requests", True) and has_tokenizer and not is_ours:
        client = given - 1 if given else _CLIENT_WINDOW
    return Windows(_least(client, served), _least(given, served))


def _least(*windows: int | None) -> int | None:
    return min(filter(None, windows), default=None)


def served_window(metadata: Mapping[str, Any]) -> int | None:
    """The context of one request to llama.cpp, which ends an answer there without an error."""
    if not is_served(metadata):
        return None
    root = api_root(_address(metadata))
    server = Server(root, metadata.get("header") or key_header(root))
    try:
        return (
            int(server.props(metadata.get("model"))["default_generation_settings"]["n_ctx"]) or None
        )
    except (ValueError, KeyError, TypeError):  # another kind of server
        return None
