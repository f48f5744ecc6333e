"""The engine of `--base-url`: any OpenAI-compatible server, with its own samplers as remedies."""

import functools
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ihtox_eval.engines.chat_templates import Messages
from ihtox_eval.engines.guarded_requests import stopped_reply, supervised_reply, why_not_continuing
from ihtox_eval.engines.http import Body, HttpEngine
from ihtox_eval.engines.probing import Probes
from ihtox_eval.engines.request import Chat, Request, key_of
from ihtox_eval.errors import InputError
from ihtox_eval.guard.supervisor import STOP_STUCK
from ihtox_eval.io.server import Server, ServerError, api_root, key_header
from ihtox_eval.remedies.base import Ability, Remedy
from ihtox_eval.remedies.settings_file import resolve_variant
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import Reply
from ihtox_eval.wire.apis import read_replies
from ihtox_eval.wire.servers import describe_server

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers

TRANSPORT_ARGUMENTS = ("num_concurrent", "max_retries", "timeout", "probe")
"""No reply depends on these."""
# lm-eval passes the first three to every model, and our tasks read the others themselves.
_UNUSED = {"batch_size", "max_batch_size", "device", "tokenizer", "max_length"}
_SAMPLING_ONLY = ("top_k", "top_p", "min_p", "seed")
_MOST_PENALTY = 2
_MOST_STOPS = 4  # OpenAI's limit


class ServerEngine(HttpEngine):
    """Also takes the fields of `Variant` that servers have as samplers, and a settings file."""

    takes_messages = True

    def __init__(
        self,
        base_url: str = "",
        model: str | None = None,
        num_concurrent: int = 4,
        max_retries: int = 5,
        timeout: float = 600,
        probe: bool = True,
        settings: str | None = None,
        **others: Any,
    ) -> None:
        super().__init__()
        if not str(base_url).strip().startswith(("http://", "https://")):
            raise InputError("base_url must be an address such as http://localhost:8000/v1.")
        numbers = {"num_concurrent": num_concurrent, "max_retries": max_retries, "timeout": timeout}
        for name, value in numbers.items():
            if not isinstance(value, int | float) or value < 1:
                raise InputError(f"{name} must be 1 or more, not {value!r}.")
        if others.keys() & {"api_key", "key", "token", "header"}:
            raise InputError("Put the key in the variable IHTOX_API_KEY, which is never stored.")
        given = {name: value for name, value in others.items() if name not in _UNUSED}
        variant = resolve_variant(settings, given) if given or settings else Variant.baseline()

        self.server = Server(api_root(base_url), key_header(base_url), timeout, int(max_retries))
        self.probes, self._concurrent = bool(probe), int(num_concurrent)
        info = describe_server(self.server, str(model) if model else None)
        self.model, self.runs, self._dialect = info.model, info.runs, info.dialect(probe)
        self._probes = Probes(self._send_probe) if probe else None
        self._warn_once = functools.cache(logger.warning)
        self.switch(variant)

    def describe(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "fingerprint": key_of(self.model, self.runs)[:32],
            "variant": self.variant.model_dump(),
            "server": self.runs,
            "request": self._sampler_fields,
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
            return why_not_continuing(self.server, self.model, self._dialect)
        except ServerError as error:
            raise InputError(f"A test request to the server failed: {error}.") from None

    def why_not_run(self, variant: Variant) -> str | None:
        reasons = (
            self._field_for(remedy)[1] if remedy.on_servers else self.why_not(*remedy.needs)
            for remedy in variant.remedies.values()
        )
        return next(filter(None, reasons), None)

    def _field_for(self, remedy: Remedy) -> tuple[str | None, str]:
        """What this server calls a remedy's first setting; or None, and why it has none."""
        (name, value), *_ = remedy
        is_llama_cpp = "file" in self.runs
        if name.endswith("_penalty") and value > _MOST_PENALTY and not is_llama_cpp:
            return None, f"servers other than llama.cpp refuse a {name} above {_MOST_PENALTY}"
        if self._probes:
            return self._probes.name_of(type(remedy))
        return remedy.on_servers[-1 if is_llama_cpp else 0], ""

    def switch(self, variant: Variant) -> None:
        if why := self.why_not_run(variant):
            raise InputError(f"This variant cannot run on the server, since {why}.")
        self.variant = variant
        self._sampler_fields: Body = {}
        for remedy in variant.remedies.values():
            if remedy.on_servers:
                self._sampler_fields |= remedy.as_request(str(self._field_for(remedy)[0]))

    def rows_at_once(self) -> int:
        return self._concurrent

    def apply_template(self, messages: Messages, **options: Any) -> Chat:
        """The server has the template."""
        return Chat(json.dumps(messages, ensure_ascii=False))

    def body(self, request: Request) -> Body:
        fields = {name: value for name, value in request.options.items() if name != STOP_STUCK}
        if fields.pop("do_sample"):
            fields.setdefault("temperature", 1.0)
        else:
            fields = {k: v for k, v in fields.items() if k not in _SAMPLING_ONLY}
            fields["temperature"] = 0
        for name, value in fields.items():
            self._check_field(name, value)
        if request.stops:
            fields["stop"] = request.stops[:_MOST_STOPS]
        if isinstance(context := request.context, str):
            return {"prompt": context, "max_tokens": request.budget, **fields}
        return {"messages": json.loads(context.prompt), "max_tokens": request.budget, **fields}

    def _check_field(self, name: str, value: Any) -> None:
        """Refuse a field that the server would ignore."""
        if not (self._probes and (value or name == "seed")):
            return
        kind = value.get("type") if isinstance(value, dict) else value
        kind = kind if name in ("response_format", "tool_choice") else None
        if objection := self._probes.objection(name, kind):
            if name != "seed":
                raise InputError(f"The figures would mislead, since {objection}. Leave it out.")
            self._warn_once("This run will not repeat exactly, since %s.", objection)

    def send_under_variant(self, request: Request, body: Body) -> Reply:
        body = {"model": self.model} | body | self._sampler_fields
        first, reply = request.untouched, None
        if Ability.CONTINUING in self.variant.needs:
            reply = supervised_reply(self.server, body, self.variant, self._dialect, first)
        elif first:
            return replace(first, repairs=())  # even if it was stopped early
        elif stopping := self.supervisor(body, request):
            reply = stopped_reply(self.server, body, stopping, self._dialect)
        return reply or self.send(body)

    def send(self, body: Body) -> Reply:
        path = "/chat/completions" if "messages" in body else "/completions"
        return read_replies(self.server.post(path, {"model": self.model} | body))[0]

    def _send_probe(self, body: Body) -> Reply:
        reply = self.send(body)
        if reply.failed:
            raise ServerError(self.server.without_secrets(str(reply.error)), 200)
        return reply
