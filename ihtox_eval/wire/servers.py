"""How each kind of server counts tokens, names its penalty and continues a reply."""

import logging
import re
import zlib
from collections.abc import Generator
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

from ihtox_eval.errors import InputError
from ihtox_eval.guard.calls import REFUSALS, Call
from ihtox_eval.guard.joining import Json
from ihtox_eval.guard.prefills import Prefill
from ihtox_eval.guard.requests import BUDGETS, prompt_of
from ihtox_eval.guard.supervisor import Resume
from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.io.server import Server, ServerError
from ihtox_eval.remedies.variant import Variant

logger = logging.getLogger(__name__)

# llama.cpp's samplers, with the values at which they do nothing.
_NEUTRAL = {"top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1, "dry_multiplier": 0}
_NEUTRAL |= {"presence_penalty": 0, "frequency_penalty": 0, "xtc_probability": 0, "typical_p": 1}
_STABLE = ("id", "owned_by", "root", "max_model_len", "meta")  # `created` may be the present time
_LLAMA_CPP = "llamacpp"
_COUNTING = ("vllm", "sglang")
_CONTINUING = {"continue_final_message": True, "add_generation_prompt": False}
_LONG_CONTEXT = 131072
_MOST_MODELS = 256  # clients name them
# Any model goes on with a space and a small letter, and none starts an answer so.
_ASKED, _BEGUN = "Say something.", "Line 47: the quick brown fox jumps over the"
_GOES_ON = re.compile(r" [a-z]")


class Way(NamedTuple):
    """What a server does with a last message from the assistant."""

    why_not: str | None = None
    takes_extras: bool = True
    """False if it refuses fields that OpenAI's API does not have."""
    echoes: bool = False


class Dialect:
    def __init__(self, owner: object = None, context: object = None, probe: bool = True) -> None:
        self._is_llama_cpp, self._counts = owner == _LLAMA_CPP, owner in _COUNTING
        self._context = context if isinstance(context, int) else _LONG_CONTEXT
        self._probe = probe
        self._ways: dict[str, Way] = {}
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
        if len(self._unjoinable) < _MOST_MODELS:
            self._unjoinable.add(str(model)[:500])

    def keeps_format(self, request: Json) -> bool:
        """Whether `response_format` takes up after a prefill. Elsewhere its grammar starts anew."""
        return self._is_llama_cpp and "messages" in request

    def fields_of(self, variant: Variant) -> Json:
        """The variant's penalties, as the server's own samplers."""
        remedies = [remedy for remedy in variant.remedies.values() if remedy.on_servers]
        given = (r.as_request(r.on_servers[-1 if self._is_llama_cpp else 0]) for r in remedies)
        return {name: value for fields in given for name, value in fields.items()}

    def streamed(self, request: Json) -> Json:
        """A cancelled stream never gets to its usage, so ask for a count in each chunk."""
        options = {} if request.get("stream") else {"include_usage": True}
        if self._counts:
            options = {"include_usage": True, "continuous_usage_stats": True}
        extras: Json = {"timings_per_token": True} if self._is_llama_cpp else {}
        if options:
            extras["stream_options"] = (request.get("stream_options") or {}) | options
        return request | {"stream": True} | extras

    def continued(self, request: Json, resume: Resume, way: Way) -> Json:
        body = {k: v for k, v in self.streamed(request).items() if k != "min_tokens"}
        if "messages" not in body:
            body["prompt"] = prompt_of(request) + resume.text
        elif resume.text or resume.reasoning:
            body = self._prefilled(body, resume.reasoning, resume.text, way.takes_extras)
        if resume.text and not self.keeps_format(request):
            body.pop("response_format", None)
        if resume.budget is not None:
            body |= {name: resume.budget for name in BUDGETS if body.get(name)}
        if resume.penalty != 1 and way.takes_extras:
            name = "repeat_penalty" if self._is_llama_cpp else "repetition_penalty"
            own = body[name] if isinstance(body.get(name), int | float) else 1
            body[name] = max(own, min(round(own * resume.penalty, 6), 2.0))
            body |= {"repeat_last_n": self._context} if self._is_llama_cpp else {}
        if resume.temperature and body.get("temperature") == 0:
            # Seeded by the text, so that a greedy request still repeats.
            seed = zlib.crc32(prompt_of(request).encode(errors="replace")) // 4
            body |= {"temperature": resume.temperature, "seed": seed}
        if body.get("seed") is not None and body["seed"] >= 0:  # -1 asks for a random one
            body["seed"] += resume.number
        return body

    def _prefilled(self, body: Json, reasoning: str, text: str, with_extras: bool) -> Json:
        message = {"role": "assistant", "content": text}
        extras: Json = dict(_CONTINUING) if with_extras else {}
        if reasoning:
            message["reasoning_content"] = reasoning
            if self._is_llama_cpp and not text:  # or it would go on with the reasoning
                extras["continue_final_message"] = "content"
        return body | {"messages": [*body["messages"], message]} | extras

    def way(self, model: object) -> Generator[Call, None, Way]:
        """Found by trying, since a server that starts afresh says nothing of it."""
        if not self._probe or str(model) in self._ways:
            return self._ways.get(str(model), Way())
        asked = {"messages": [{"role": "user", "content": _ASKED}], "max_tokens": 4}
        asked |= {"temperature": 0, "stream": True} | ({"model": model} if model else {})
        for with_extras in (True, False):
            yield (call := Call(self._prefilled(asked, "", _BEGUN, with_extras), lambda _: False))
            if call.status not in REFUSALS:
                break
        if call.error and call.status not in REFUSALS:
            return Way("the server failed a test of continuing")  # this may pass, so it is not kept
        prefill = Prefill(_BEGUN)
        if call.error:
            way = Way("the server refuses to stream or to continue a reply")
        elif _GOES_ON.match(prefill.strip(call.reply().text, is_last=True)):
            way = Way(None, with_extras, prefill.was_echoed)
        else:
            way = Way("the server starts afresh when asked to continue a reply")
        if len(self._ways) < _MOST_MODELS:
            self._ways[str(model)[:500]] = way
        return way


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
