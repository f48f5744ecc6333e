"""The engine of `ihtox-served`: any OpenAI-compatible server, with its own samplers as remedies."""

import functools
import hashlib
import json
import logging
from collections.abc import Mapping
from typing import Any

from lm_eval.models.utils import normalize_gen_kwargs

from ihtox_eval.engines.guarded_requests import stopped_reply, supervised_reply, why_not_continuing
from ihtox_eval.engines.probing import Probes
from ihtox_eval.engines.server import ServerEngine
from ihtox_eval.errors import InputError
from ihtox_eval.guard.requests import budget_of
from ihtox_eval.guard.supervisor import STOP_STUCK
from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.io.server import ServerError
from ihtox_eval.remedies.base import Ability, Remedy
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import Reply
from ihtox_eval.wire.servers import Dialect

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers

# llama.cpp's samplers, with the values at which they do nothing.
_NEUTRAL = {"top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1, "dry_multiplier": 0}
_NEUTRAL |= {"presence_penalty": 0, "frequency_penalty": 0, "xtc_probability": 0, "typical_p": 1}
_MOST_PENALTY = 2
_STABLE = ("id", "owned_by", "root", "max_model_len", "meta")  # `created` may be the present time


class ServedEngine(ServerEngine):
    def __init__(self, lm: Any) -> None:
        super().__init__(lm)
        self.server = lm.server
        self.runs = self._ask_what_runs()
        self._probes = Probes(self._send_probe) if lm.probe else None
        self._dialect = Dialect.of({"data": [self.runs.get("model")]}, lm.probe)
        self._fields: dict[str, Any] = {}
        self._warn = functools.cache(logger.warning)

    def _ask_what_runs(self) -> dict[str, Any]:
        """What the server says of itself and of the model. Also settles the model's name."""
        try:
            models = {str(model["id"]): model for model in self.server.get("/models")["data"]}
        except (ServerError, KeyError, TypeError) as error:
            if isinstance(error, ServerError) and error.status in (None, 401, 403):
                raise InputError(
                    f"Cannot use the server at {without_secrets(self.server.url)}: {error}. Check "
                    "the address, and any key in IHTOX_API_KEY."
                ) from None
            models = {}
        only = next(iter(models)) if len(models) == 1 else None
        if not (name := self.lm.model or only):
            raise InputError(f"Add model=NAME. The server lists: {', '.join(models) or 'none'}.")
        self.lm.model = name
        props = self.server.props(name)
        # llama.cpp answers to any name with the one model that it has.
        model = models.get(name) or (models[only] if only and props else {})
        if model and model["id"] != name:
            logger.warning("You named %s, and the server says that it runs %s.", name, model["id"])
        usual = props.get("default_generation_settings") or {}
        samplers = (usual.get("params") or {}).items()
        defaults = {k: round(v, 6) for k, v in samplers if k in _NEUTRAL and v is not None}
        runs = {
            "model": {key: model[key] for key in _STABLE if model.get(key) is not None},
            "file": props.get("model_path"),
            "version": props.get("build_info") or self.server.about("/version").get("version"),
            "context": usual.get("n_ctx") or model.get("max_model_len"),
            "defaults": {k: v for k, v in defaults.items() if v != _NEUTRAL[k]},
        }
        return {key: value for key, value in runs.items() if value}

    def describe(self) -> dict[str, Any]:
        """What ran, for a results file."""
        digest = hashlib.sha256(json.dumps([self.lm.model, self.runs], sort_keys=True).encode())
        return {
            "model": self.lm.model,
            "fingerprint": digest.hexdigest()[:32],
            "variant": self.variant.model_dump(),
            "server": self.runs,
            "request": self._fields,
        }

    @property
    def lacks(self) -> Mapping[Ability, str]:
        why = "a server has only its own samplers"
        lacks = {**super().lacks, Ability.HEAD_HOOKS: why, Ability.LOGIT_HOOKS: why}
        del lacks[Ability.CONTINUING]
        return lacks

    def why_not(self, *needs: Ability) -> str | None:
        """Continuing takes a request to find out, so only a remedy that needs it asks."""
        if (why := super().why_not(*needs)) or Ability.CONTINUING not in needs:
            return why
        try:
            return why_not_continuing(self.server, self.lm.model, self._dialect)
        except ServerError as error:
            raise InputError(f"A test request to the server failed: {error}.") from None

    def why_not_run(self, variant: Variant) -> str | None:
        remedies = variant.remedies.values()
        reasons = (
            self._name_of(remedy)[1] if remedy.on_servers else self.why_not(*remedy.needs)
            for remedy in remedies
        )
        return next(filter(None, reasons), None)

    def _name_of(self, remedy: Remedy) -> tuple[str | None, str]:
        (name, value), *_ = remedy
        if name.endswith("_penalty") and value > _MOST_PENALTY and "file" not in self.runs:
            return None, f"servers other than llama.cpp refuse a {name} above {_MOST_PENALTY}"
        if self._probes:
            return self._probes.name_of(type(remedy))
        return remedy.on_servers[-1 if "file" in self.runs else 0], ""  # llama.cpp's comes last

    def switch(self, variant: Variant) -> None:
        if why := self.why_not_run(variant):
            raise InputError(f"This variant cannot run on the server, since {why}.")
        self.variant, self._fields = variant, {}
        for remedy in variant.remedies.values():
            if remedy.on_servers:
                self._fields |= remedy.as_request(str(self._name_of(remedy)[0]))
        self.lm.set_cache_hook(self.lm.cache_hook)  # each variant has its own table

    def rows_at_once(self) -> int:
        return int(self.lm.num_concurrent)

    def _payload(self, prompt: Any, settings: dict[str, Any]) -> dict[str, Any]:
        fields = dict(normalize_gen_kwargs(settings))
        stops, budget = fields.pop("until"), fields.pop("max_gen_toks")
        if fields.pop("do_sample"):
            fields.setdefault("temperature", 1.0)
        else:
            sampling = ("top_k", "top_p", "min_p", "seed")
            fields = {k: v for k, v in fields.items() if k not in sampling} | {"temperature": 0}
        for name, value in fields.items():
            self._check(name, value)
        said = (
            {"prompt": prompt} if isinstance(prompt, str) else {"messages": json.loads(prompt[0])}
        )
        # OpenAI takes four stop strings. We apply them all to the text as well.
        fields |= {"stop": stops[:4]} if stops else {}
        return {**said, "max_tokens": budget, **fields, **self._fields}

    def _check(self, name: str, value: Any) -> None:
        if name == STOP_STUCK or not (self._probes and (value or name == "seed")):
            return
        kind = value.get("type") if isinstance(value, dict) else value
        kind = kind if name in ("response_format", "tool_choice") else None
        if objection := self._probes.objection(name, kind):
            if name != "seed":
                raise InputError(f"The figures would mislead, since {objection}. Leave it out.")
            self._warn("This run will not repeat exactly, since %s.", objection)

    def _send(self, payload: dict[str, Any], path: str = "") -> Reply:
        sent = {name: value for name, value in payload.items() if name != STOP_STUCK}
        request = {"model": self.lm.model} | sent
        if Ability.CONTINUING in self.variant.needs:
            reply = supervised_reply(self.server, request, self.variant, self._dialect)
            return reply or self._send_once(sent)
        stopping = self.supervisor(request, payload, budget_of(request))
        reply = stopped_reply(self.server, request, stopping, self._dialect) if stopping else None
        return reply or self._send_once(sent)

    def _send_plain(self, payload: dict[str, Any]) -> Reply:
        return self._send_once({k: v for k, v in payload.items() if k not in self._fields})

    def _send_once(self, payload: dict[str, Any]) -> Reply:
        path = "/chat/completions" if "messages" in payload else "/completions"
        return super()._send({"model": self.lm.model} | payload, path)

    def _send_probe(self, payload: dict[str, Any]) -> Reply:
        reply = self._send_once(payload)
        if reply.failed:
            raise ServerError(self.server.without_secrets(str(reply.error)), 200)
        return reply
