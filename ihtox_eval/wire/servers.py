"""The one table of servers and their quirks, and asking a server what it is and runs."""

import logging
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

from ihtox_eval.errors import InputError
from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.io.server import Server, ServerError
from ihtox_eval.wire.values import Json

logger = logging.getLogger(__name__)


class Quirks(NamedTuple):
    """The defaults are for a server that we do not know."""

    repetition_penalty: tuple[str, ...] = ("repetition_penalty", "repeat_penalty")
    """Its name for that sampler. LM Studio needs the second, as does llama.cpp behind a gateway."""
    penalizes_prompt: bool = True
    """False if no penalty of its reaches the copy that we keep, which is part of the prompt."""
    penalty_window: str | None = None
    """The field that widens the penalty, where it covers only recent tokens."""
    counts_in_usage: bool = False
    """It takes `continuous_usage_stats`, which puts the token counts in every chunk."""
    counts_in_timings: bool = False
    """It takes `timings_per_token`, which does the same."""
    keeps_format: bool = False
    """It holds a prefilled message to `response_format`. Elsewhere the grammar starts anew."""
    continues_reasoning: bool = False
    """It adds a prefill's reasoning itself, under any template, and closes it only if told to."""
    continues_prompts: bool = False
    """Its /completions is known to take the prompt as it is. Ollama's applies the chat template."""


_VLLM = Quirks(("repetition_penalty",), counts_in_usage=True, continues_prompts=True)
SERVERS = {
    "llamacpp": Quirks(
        repetition_penalty=("repeat_penalty",),
        penalty_window="repeat_last_n",
        counts_in_timings=True,
        keeps_format=True,
        continues_reasoning=True,
        continues_prompts=True,
    ),
    "vllm": _VLLM,
    "sglang": _VLLM._replace(penalizes_prompt=False),
    "library": Quirks(
        ("repeat_penalty",), penalizes_prompt=False
    ),  # Ollama; /v1 has no such penalty
}
"""By what each says under `owned_by` in GET /v1/models."""

_LONG_CONTEXT = 131072
# Clients choose the models' names, so what we keep of them is bounded.
_MAX_MODELS, _MAX_NAME, _MAX_PROBES = 256, 500, 4096
# llama.cpp's samplers, with the values at which they do nothing.
_NEUTRAL = {"top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1, "dry_multiplier": 0}
_NEUTRAL |= {"presence_penalty": 0, "frequency_penalty": 0, "xtc_probability": 0, "typical_p": 1}
_STABLE = ("id", "owned_by", "root", "max_model_len", "meta")  # `created` may be the present time


class Carrier(Enum):
    """Where a prefill holds its reasoning. Which one works depends on the chat template."""

    FIELD = auto()
    FIELD_AND_NEWLINE = auto()  # Ollama takes what follows an empty text for more reasoning
    TAGS = auto()  # in the text, between <think> and </think>
    TEXT = auto()  # as the start of the answer, which any template keeps


class PrefillSupport(NamedTuple):
    """What a server does with a request whose last message is the assistant's."""

    why_not: str | None = None
    """Why it cannot continue that message."""
    takes_extras: bool = True
    """False if it refuses fields that OpenAI's API does not have."""
    echoes: bool = False
    prompt_tokens: int | None = None
    """Of the test request. Comparing these shows what a template has dropped."""
    trims: bool = False
    """Its template drops white space at the end of the text, which the model then writes again."""
    text_as_reasoning: bool = False
    """Its parser has seen no end tag, and so sends the rest of the text as reasoning."""
    carrier: Carrier = Carrier.FIELD
    is_thinking: bool = False
    """The reasoning stays open, and the model goes on with it."""


class Dialect:
    """How to word requests for one server: its quirks, and what we have found out by trying."""

    def __init__(self, owner: object = None, context: object = None, probe: bool = True) -> None:
        self.quirks, self.probes = SERVERS.get(str(owner), Quirks()), probe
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

    def prefill_support(self, probe: str) -> PrefillSupport | None:
        """What the probe with this key has found, if it has been made."""
        return self._prefill_support.get(probe)

    def note_prefill_support(self, probe: str, support: PrefillSupport) -> None:
        if len(self._prefill_support) < _MAX_PROBES:
            self._prefill_support[probe] = support

    def sampler_name(self, names: Sequence[str]) -> str:
        """This server's among the names that servers have for one sampler."""
        own = self.quirks.repetition_penalty[0]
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

    def prefilled(self, request: Json, reasoning: str, text: str, how: PrefillSupport) -> Json:
        """A chat request that goes on after `reasoning` and `text`."""
        message = {"role": "assistant", "content": text}
        if reasoning and not (how.is_thinking or text or reasoning.endswith("\n")):
            reasoning += "\n"  # models go astray without one before the end tag
        extras: Json = {}
        if how.takes_extras:
            extras = {"continue_final_message": True, "add_generation_prompt": False}
        if reasoning and how.carrier is Carrier.TAGS:
            end = "" if how.is_thinking else f"</think>\n\n{text}"
            message["content"] = "<think>\n" + reasoning.lstrip("\n") + end
        elif reasoning and how.carrier is Carrier.TEXT:
            message["content"] = f"{reasoning.strip()}\n\n{text}"
        elif reasoning:
            message["reasoning_content"] = reasoning
            if not self.quirks.continues_reasoning:
                message["reasoning"] = reasoning  # Ollama reads only this name
            elif not text:
                part = "reasoning_content" if how.is_thinking else "content"
                extras["continue_final_message"] = part
            if how.carrier is Carrier.FIELD_AND_NEWLINE:
                message["content"] = text or "\n"
        return request | {"messages": [*request["messages"], message]} | extras

    def can_penalize(self, request: Json) -> bool:
        """Whether a repetition penalty would reach all of the reply that is kept."""
        # llama.cpp has one window for all its penalties, so widening it would change the client's.
        has_others = request.get("frequency_penalty") or request.get("presence_penalty")
        return self.quirks.penalizes_prompt and not (self.quirks.penalty_window and has_others)

    def penalized(self, request: Json, factor: float) -> Json:
        """With its repetition penalty multiplied by `factor`, up to 2."""
        names, window = self.quirks.repetition_penalty, self.quirks.penalty_window
        own = next((request[n] for n in names if isinstance(request.get(n), int | float)), 1)
        penalty = max(own, min(round(own * factor, 6), 2.0))
        widened = {window: self._context} if window and self.can_penalize(request) else {}
        return request | dict.fromkeys(names, penalty) | widened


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
