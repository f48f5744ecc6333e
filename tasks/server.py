"""What the tasks must know of lm-eval's API clients, and of the server behind them."""

import json
import os
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any, NamedTuple

_TIMEOUT_SECONDS = 5
_CLIENT_WINDOW = 2047  # lm-eval's completion clients cut prompts to this unless given max_length


class Windows(NamedTuple):
    """The most tokens of a prompt and its answer together, where we know of a limit."""

    text: int | None = None
    chat: int | None = None  # lm-eval itself never cuts chat messages

    def of(self, prompt: object) -> int | None:
        return self.text if isinstance(prompt, str) else self.chat


def _server_root(metadata: Mapping[str, Any]) -> str | None:
    """Where an OpenAI-compatible server is, if `base_url` names one."""
    url = str(metadata.get("base_url", "")).rstrip("/")
    if not (url.startswith(("http://", "https://")) and url.endswith("/completions")):
        return None
    return url.removesuffix("/completions").removesuffix("/chat").removesuffix("/v1")


def is_served(metadata: Mapping[str, Any]) -> bool:
    return _server_root(metadata) is not None


def api_windows(metadata: Mapping[str, Any], checkpoint: int | None = None) -> Windows:
    """The tighter of the client's limit and the server's. `checkpoint` is the model's own."""
    given = metadata.get("max_length") or metadata.get("max_model_len")
    served = served_window(metadata)
    client = given or checkpoint
    has_tokenizer = metadata.get("tokenizer_backend", "auto") not in (None, "None", "none")
    if metadata.get("tokenized_requests", True) and has_tokenizer:
        client = given - 1 if given else _CLIENT_WINDOW
    return Windows(_least(client, served), _least(given, served))


def _least(*windows: int | None) -> int | None:
    return min(filter(None, windows), default=None)


def served_window(metadata: Mapping[str, Any]) -> int | None:
    """The context of one request to llama.cpp, which ends an answer there without an error."""
    if (root := _server_root(metadata)) is None:
        return None
    # The headers that lm-eval sends to the same server.
    key = os.environ.get("OPENAI_API_KEY", "")
    headers = metadata.get("header") or {"Authorization": f"Bearer {key}"}
    try:
        request = urllib.request.Request(f"{root}/props", headers=headers)
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            return int(json.load(response)["default_generation_settings"]["n_ctx"]) or None
    except (OSError, HTTPException, ValueError, KeyError, TypeError):  # another kind of server
        return None
