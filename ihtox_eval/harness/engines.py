"""The engine for each of lm-eval's own backends."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import get_model
from lm_eval.models.api_models import TemplateAPI

from ihtox_eval.engines.base import NO_CONTINUING, NO_HOOKS, NO_SCORES, Answer, Engine
from ihtox_eval.engines.http import Body, HttpEngine
from ihtox_eval.engines.request import Request
from ihtox_eval.errors import InputError
from ihtox_eval.io.server import Server, key_for, key_header
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.remedies.base import Ability
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.wire.apis import read_replies

_CHAT_CLIENTS = ("anthropic-chat", "openai-chat-completions", "local-chat-completions")
_TEXT_CLIENTS = ("openai-completions", "local-completions")


def engine_for(lm: Any) -> Engine:
    """Our own models bring their engine. Any other gets that of the backend which it runs as."""
    if isinstance(own := getattr(lm, "engine", None), Engine):
        return own
    for backend in (*_CHAT_CLIENTS, *_TEXT_CLIENTS):
        if _runs_as(lm, backend, "_create_payload", "model_call"):
            return ClientEngine(lm, backend)
    if _runs_as(lm, "gguf"):
        raise InputError(
            "lm-eval's backend `gguf` sends no token budget, so the server would end a runaway "
            "early and it would read as a stop. Use `local-completions` on the same server: "
            "see docs/servers.md."
        )
    if _runs_as(lm, "hf", "generate_until") and hasattr(lm.model, "generation_config"):
        from ihtox_eval.harness.hf import hf_engine  # only now, since it imports torch

        return hf_engine(lm)
    return GenericEngine(lm)


def _runs_as(lm: Any, backend: str, *methods: str) -> bool:
    """Whether `lm` is this backend, or a subclass that leaves these methods as they are."""
    kind = get_model(backend)
    is_unchanged = (getattr(type(lm), name) is getattr(kind, name) for name in methods)
    return isinstance(lm, kind) and all(is_unchanged)


def reply_of(response: str | None) -> Reply:
    """The reply behind what an lm-eval model returned. Some return None for a failed request."""
    if response is None:
        return Reply(ending=Ending.ERROR, error="the backend returned nothing")
    return response.reply if isinstance(response, Answer) else Reply(response)


class ClientEngine(HttpEngine):
    """One of lm-eval's API clients writes each request. We send it and read the response.

    The client itself would turn a failure into an empty answer, and drop the reasoning and why
    the reply ended.
    """

    def __init__(self, lm: Any, backend: str) -> None:
        super().__init__(lm)
        self.takes_messages = backend in _CHAT_CLIENTS
        self._is_anthropic = backend == "anthropic-chat"
        # The clients would send a vendor's key to whatever address they are given.
        if self._is_anthropic and not lm._header:
            key = key_for(lm.base_url, "ANTHROPIC_API_KEY")
            lm.header = {"x-api-key": key, "anthropic-version": lm.anthropic_version}
        elif not lm._header:
            lm.header = key_header(lm.base_url)
        options = lm.timeout, lm.max_retries, lm.verify_certificate
        self.server = Server(lm.base_url, lm.header, *options)

    @property
    def has_chat_template(self) -> bool:
        # A text client applies the template only where it sends tokens.
        return self.takes_messages or (self.lm.tokenized_requests and super().has_chat_template)

    def request_fields(self, prompt: Prompt) -> dict[str, Any]:
        if self._is_anthropic or not self.takes_messages:
            return Engine.request_fields(self, prompt)
        return super().request_fields(prompt)

    def rows_at_once(self) -> int:
        return int(self.lm._concurrent * self.lm._batch_size)

    def body(self, request: Request) -> Body:
        lm, context = self.lm, request.context
        as_tokens = lm.tokenized_requests and isinstance(context, str)
        body: Body = lm._create_payload(
            lm.create_message([lm.tok_encode(context) if as_tokens else context]),
            generate=True,
            gen_kwargs=copy.deepcopy(request.settings),
            seed=lm._seed,
            eos=lm.eos_string,
        )
        # OpenAI's client samples at temperature 1 for any model with, say, a 5 in its name.
        body["temperature"] = request.settings.get("temperature", 0)
        # Servers refuse an empty list of stop strings, and the [null] of Anthropic's client.
        return {k: v for k, v in body.items() if not k.startswith("stop") or any(v or ())}

    def send(self, body: Body) -> Reply:
        return read_replies(self.server.post("", body))[0]


class GenericEngine(Engine):
    """Any other lm-eval model. It gives text, and does not say why a reply ended."""

    def __init__(self, lm: Any) -> None:
        super().__init__(lm)
        self._generate_until = lm.generate_until
        self.takes_messages = _takes_messages(lm)

    @property
    def lacks(self) -> Mapping[Ability, str]:
        return NO_HOOKS | NO_CONTINUING | (NO_SCORES if self.takes_messages else {})

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        instances = [
            Instance("generate_until", r.doc, (r.context, r.settings), 0, (r.task, index, 1))
            for index, r in enumerate(requests)
        ]
        texts = zip(requests, self._generate_until(instances), strict=True)
        return enumerate(self._with_ending(reply_of(text), request) for request, text in texts)

    def _with_ending(self, reply: Reply, request: Request) -> Reply:
        """Judged by its length in tokens, if the model can count them."""
        counts = isinstance(self.lm, TemplateLM) and getattr(self.lm, "tokenizer", None)
        if reply.ending is not Ending.UNKNOWN or not counts:
            return reply
        tokens = len(self.lm.tok_encode(reply.text))
        # Text need not encode to just the tokens that it was decoded from.
        ending = Ending.LENGTH if tokens >= 0.98 * request.budget else Ending.STOP
        return replace(reply, ending=ending, tokens=tokens)


def _takes_messages(lm: Any) -> bool:
    """lm-eval has no flag for a chat API. Its template hands the messages on, and makes no text."""
    if isinstance(lm, TemplateAPI):  # without a tokenizer, text clients hand them on too
        return any(_runs_as(lm, backend) for backend in _CHAT_CLIENTS)
    with suppress(Exception):  # each backend has its own way to say that it has no template
        return not isinstance(lm.apply_chat_template([{"role": "user", "content": "Hi"}]), str)
    return False
