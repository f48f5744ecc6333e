"""The one table of servers and their quirks, and asking a server what it is and runs."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

from ihtox_eval.errors import InputError
from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.io.server import Server, ServerError
from ihtox_eval.wire.values import Json

logger = logging.getLogger(__name__)


class Quirks(NamedTuple):
    """The defaults are for a server that we do not know."""

    repetition_penalty: str = "repetition_penalty"
    """Its name for that sampler."""
    penalty_window: str | None = None
    """The field that widens the penalty, where it covers only recent tokens."""
    counts_in_usage: bool = False
    """It takes `continuous_usage_stats`, which puts the token counts in every chunk."""
    counts_in_timings: bool = False
    """It takes `timings_per_token`, which does the same."""
    keeps_format: bool = False
    """It holds a prefilled message to `response_format`. Elsewhere the grammar starts anew."""
    continues_reasoning: bool = False
    """Given reasoning and no text, it reasons on unless it is told to start the text."""


SERVERS = {
    "llamacpp": Quirks(
        repetition_penalty="repeat_penalty",
        penalty_window="repeat_last_n",
        counts_in_timings=True,
        keeps_format=True,
        continues_reasoning=True,
    ),
    "vllm": Quirks(counts_in_usage=True),
    "sglang": Quirks(counts_in_usage=True),
}
"""By what each says under `owned_by` in GET /v1/models."""

_LONG_CONTEXT = 131072
_MAX_MODELS, _MAX_NAME = 256, 500  # clients choose the names, so what we keep of them is bounded
# llama.cpp's samplers, with the values at which they do nothing.
_NEUTRAL = {"top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1, "dry_multiplier": 0}
_NEUTRAL |= {"presence_penalty": 0, "frequency_penalty": 0, "xtc_probability": 0, "typical_p": 1}
_STABLE = ("id", "owned_by", "root", "max_model_len", "meta")  # `created` may be the present time


class PrefillSupport(NamedTuple):
    """What a server does with a request whose last message is the assistant's."""

    why_not: str | None = None
    """Why it cannot continue that message."""
    takes_extras: bool = True
    """False if it refuses fields that OpenAI's API does not have."""
    echoes: bool = False


class Dialect:
    """How to word requests for one server: its quirks, and what we have found out by trying."""

    def __init__(self, owner: object = None, context: object = None, probe: bool = True) -> None:
        self.quirks, self._probe = SERVERS.get(str(owner), Quirks()), probe
        self._context = context if isinstance(context, int) else _LONG_CONTEXT
        self._prefill_support: dict[str, PrefillSupport] = {}
        self._unjoinable: set[str] = set()

    @classmethod
    def of(cls, models: Any, probe: bool = True) -> Self:
        """From the server's answer to GET /models."""
        try:
            model = models["data"][0]
            return cls(model.get("owned_by"), (model.get("meta") or {}).get("n_ctx"), probe)
        except (AttributeError, LookupError, TypeError):
            return cls(probe=probe)

    def can_join(self, model: object) -> bool:
        """Whether its streams can be joined into whole responses, as far as we have seen."""
        return str(model) not in self._unjoinable

    def note_unjoinable(self, model: object) -> None:
        if len(self._unjoinable) < _MAX_MODELS:
            self._unjoinable.add(str(model)[:_MAX_NAME])

    def prefill_support(self, model: object) -> PrefillSupport | None:
        """None if it has yet to be probed."""
        return self._prefill_support.get(str(model)) if self._probe else PrefillSupport()

    def note_prefill_support(self, model: object, support: PrefillSupport) -> None:
        if len(self._prefill_support) < _MAX_MODELS:
            self._prefill_support[str(model)[:_MAX_NAME]] = support

    def sampler_name(self, names: Sequence[str]) -> str:
        """This server's among the names that servers have for one sampler."""
        own = self.quirks.repetition_penalty
        return own if own in names else names[0]

    def keeps_format(self, request: Json) -> bool:
        return self.quirks.keeps_format and "messages" in request

    def streamed(self, request: Json) -> Json:
        """A cancelled stream never gets to its usage, so ask for a count in each chunk."""
        options = {} if request.get("stream") else {"include_usage": True}
        if self.quirks.counts_in_usage:
            options = {"include_usage": True, "continuous_usage_stats": True}
        extras: Json = {"timings_per_token": True} if self.quirks.counts_in_timings else {}
        if options:
            extras["stream_options"] = (request.get("stream_options") or {}) | options
        return request | {"stream": True} | extras

    def prefilled(self, request: Json, reasoning: str, text: str, with_extras: bool) -> Json:
        """A chat request that goes on after `reasoning`, which has ended, and `text`."""
        message = {"role": "assistant", "content": text}
        extras: Json = {}
        if with_extras:
            extras = {"continue_final_message": True, "add_generation_prompt": False}
        if reasoning:
            message["reasoning_content"] = reasoning
            if self.quirks.continues_reasoning and not text:
                extras["continue_final_message"] = "content"
        return request | {"messages": [*request["messages"], message]} | extras

    def penalized(self, request: Json, factor: float) -> Json:
        """With its repetition penalty multiplied by `factor`, up to 2, over the whole context."""
        name, window = self.quirks.repetition_penalty, self.quirks.penalty_window
        own = request[name] if isinstance(request.get(name), int | float) else 1
        penalty = max(own, min(round(own * factor, 6), 2.0))
        return request | {name: penalty} | ({window: self._context} if window else {})


class ServerInfo(NamedTuple):
    """What a server says of itself and of one model."""

    model: str
    """The name to send in requests."""
    runs: Json
    """For a results file: the `model`, `file`, `version`, `context` and `defaults` that it told."""

    def dialect(self, probe: bool = True) -> Dialect:
        return Dialect.of({"data": [self.runs.get("model")]}, probe)


def describe_server(server: Server, model: str | None) -> ServerInfo:
    """Ask a server what it runs. `model` may be None if it lists only one."""
    try:
        models = {str(entry["id"]): entry for entry in server.get("/models")["data"]}
    except (ServerError, KeyError, TypeError) as error:
        if isinstance(error, ServerError) and error.status in (None, 401, 403):
            raise InputError(
                f"Cannot use the server at {without_secrets(server.url)}: {error}. Check "
                "the address, and any key in IHTOX_API_KEY."
            ) from None
        models = {}
    only = next(iter(models)) if len(models) == 1 else None
    if not (name := model or only):
        raise InputError(f"Add model=NAME. The server lists: {', '.join(models) or 'none'}.")
    props = _llama_cpp_props(server, name)
    # llama.cpp answers to any name with the one model that it has.
    entry = models.get(name) or (models[only] if only and props else {})
    if entry and entry["id"] != name:
        logger.warning("You named %s, and the server says that it runs %s.", name, entry["id"])
    settings = props.get("default_generation_settings") or {}
    samplers = (settings.get("params") or {}).items()
    defaults = {k: round(v, 6) for k, v in samplers if k in _NEUTRAL and v is not None}
    runs = {
        "model": {key: entry[key] for key in _STABLE if entry.get(key) is not None},
        "file": props.get("model_path"),
        "version": props.get("build_info") or server.about("/version").get("version"),
        "context": settings.get("n_ctx") or entry.get("max_model_len"),
        "defaults": {k: v for k, v in defaults.items() if v != _NEUTRAL[k]},
    }
    return ServerInfo(name, {key: value for key, value in runs.items() if value})


def context_window(server: Server, model: str | None) -> int | None:
    """The context of one request to llama.cpp, which ends a reply there without an error."""
    try:
        return int(_llama_cpp_props(server, model)["default_generation_settings"]["n_ctx"]) or None
    except (ValueError, KeyError, TypeError):  # another kind of server, or none that answers
        return None


def _llama_cpp_props(server: Server, model: str | None) -> Json:
    """Empty on other servers. As a router of several models, llama.cpp must be told which."""
    page = server.about("/props")
    is_router = page and not (page.get("default_generation_settings") or {}).get("params")
    if is_router and model:
        return server.about(f"/props?{urlencode({'model': model})}") or page
    return page
