"""An OpenAI-compatible or Anthropic server, behind one of lm-eval's API clients.

The client writes each request. We send it and read the response, since the client would turn a
failure into an empty answer, and drop the reasoning and why the reply ended.
"""

import copy
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from multiprocessing.pool import ThreadPool
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.utils import postprocess_generated_text
from tqdm import tqdm

from ihtox_eval.engines.base import NO_CONTINUING, NO_HOOKS, NO_SCORES, Answer, Engine
from ihtox_eval.engines.recognizing import BUDGETS
from ihtox_eval.errors import InputError, is_loop_error
from ihtox_eval.io.server import Server, ServerError, key_for, key_header
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.remedies.base import Ability
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.wire.apis import read_replies

# By name: importing the clients would slow down every run that uses none of them.
_TEXT_CLIENTS = {"LocalCompletionsAPI", "OpenAICompletionsAPI"}
_CHAT_CLIENTS = {"LocalChatCompletion", "OpenAIChatCompletion", "AnthropicChat"}
_COMPARED = 120  # characters: later ones differ between runs of one model
_GIVE_UP_AFTER = 5  # requests in a row that did not reach the server


def _client(lm: Any) -> str:
    """The class that decides what a request looks like."""
    return next((c.__name__ for c in type(lm).__mro__ if "_create_payload" in vars(c)), "")


def _keep_vendors_keys_home(lm: Any) -> None:
    """lm-eval's clients send a vendor's key to whatever address they are given."""
    if _client(lm) == "AnthropicChat":
        key = key_for(lm.base_url, "ANTHROPIC_API_KEY")
        lm.header = {"x-api-key": key, "anthropic-version": lm.anthropic_version}
    else:
        lm.header = key_header(lm.base_url)


class ServerEngine(Engine):
    def __init__(self, lm: Any) -> None:
        super().__init__(lm)
        self.takes_messages = _client(lm) not in _TEXT_CLIENTS
        if _client(lm) and not lm._header:
            _keep_vendors_keys_home(lm)

    @classmethod
    def drives(cls, lm: Any) -> bool:
        return _client(lm) in _TEXT_CLIENTS | _CHAT_CLIENTS

    @cached_property
    def server(self) -> Server:
        lm = self.lm
        return Server(lm.base_url, lm.header, lm.timeout, lm.max_retries, lm.verify_certificate)

    @property
    def lacks(self) -> Mapping[Ability, str]:
        return NO_HOOKS | NO_CONTINUING | (NO_SCORES if self.takes_messages else {})

    @property
    def has_chat_template(self) -> bool:
        # A text client applies the template only where it sends tokens.
        return self.takes_messages or (self.lm.tokenized_requests and super().has_chat_template)

    def request_fields(self, prompt: Prompt) -> dict[str, Any]:
        if not self.takes_messages or _client(self.lm) == "AnthropicChat":
            return super().request_fields(prompt)
        names = {"tools", "tool_choice", "response_format"}
        return prompt.model_dump(include=names, exclude_none=True)

    def rows_at_once(self) -> int:
        return int(self.lm._concurrent * self.lm._batch_size)

    def generate(self, requests: Sequence[Instance]) -> list[Reply]:
        self._unreached, self._given_up = 0, threading.Event()
        payloads = [self._payload(*request.args) for request in requests]
        # Unlike an executor's, these threads do not keep the program alive after Ctrl-C.
        with ThreadPool(self.rows_at_once()) as pool:
            replies = pool.imap(lambda pair: self._ask(*pair), zip(requests, payloads, strict=True))
            return list(tqdm(replies, "Requesting API", len(requests)))

    def _payload(self, prompt: Any, settings: dict[str, Any]) -> dict[str, Any]:
        lm = self.lm
        as_tokens = lm.tokenized_requests and isinstance(prompt, str)
        payload: dict[str, Any] = lm._create_payload(
            lm.create_message([lm.tok_encode(prompt) if as_tokens else prompt]),
            generate=True,
            gen_kwargs=copy.deepcopy(settings),
            seed=lm._seed,
            eos=lm.eos_string,
        )
        # OpenAI's client samples at temperature 1 for any model with, say, a 5 in its name.
        payload["temperature"] = settings.get("temperature", 0)
        # Servers refuse an empty list of stop strings, and the [null] of Anthropic's client.
        return {k: v for k, v in payload.items() if not k.startswith("stop") or any(v or ())}

    def _ask(self, request: Instance, payload: dict[str, Any]) -> Reply:
        reply = self._post(payload)
        if reply.failed:
            return reply
        # Not every client sends every stop string.
        stops, marker = request.args[1].get("until"), getattr(self.lm, "think_end_token", None)
        text = postprocess_generated_text(reply.text, stops, marker)
        reply = self.finished(replace(reply, text=text))
        self.lm.cache_hook.add_partial("generate_until", request.args, Answer.of(reply))
        return reply

    def _post(self, payload: dict[str, Any]) -> Reply:
        if self._given_up.is_set():
            return _failure("not sent, since the server could not be reached")
        try:
            reply = self._send(payload)
        except ServerError as error:
            if is_loop_error(str(error)):
                return Reply(ending=Ending.REPETITION)
            self._unreached = 0 if error.status else self._unreached + 1
            if self._unreached >= _GIVE_UP_AFTER:
                self._given_up.set()
            return _failure(str(error))
        self._unreached = 0
        return _failure(self.server.without_secrets(str(reply.error))) if reply.failed else reply

    def start_of_answer(self, prompt: str) -> str:
        """Under no remedy, and greedily. Empty if the budget ends before any text is shown."""
        messages = [{"role": "user", "content": prompt}]
        context = self.render(messages, None) if self.takes_messages else prompt
        for budget in BUDGETS:
            settings = {"max_gen_toks": budget, "do_sample": False, "temperature": 0, "until": []}
            try:
                reply = self._send_plain(self._payload(context, settings))
            except ServerError as error:
                if error.status == 400 and budget != BUDGETS[-1]:  # too small to reason in
                    continue
                raise InputError(f"A test request to the server failed: {error}.") from None
            if reply.whole_text.strip() or reply.ending is not Ending.LENGTH:
                return reply.whole_text[:_COMPARED] or "(no answer)"
        return ""

    def _send_plain(self, payload: dict[str, Any]) -> Reply:
        return self._send(payload)

    def _send(self, payload: dict[str, Any], path: str = "") -> Reply:
        return read_replies(self.server.post(path, payload))[0]


def _failure(cause: str) -> Reply:
    return Reply(ending=Ending.ERROR, error=cause)
