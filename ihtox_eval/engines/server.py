"""An OpenAI-compatible or Anthropic server, behind one of lm-eval's API clients.

The client writes each request. We send it and read the response, since the client would turn a
failure into an empty answer, and drop the reasoning and why the reply ended.
"""

import copy
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import requests as http
from lm_eval.api.instance import Instance
from lm_eval.models.utils import postprocess_generated_text
from tqdm import tqdm
from urllib3 import Retry

from ihtox_eval.engines.base import NO_HOOKS, Answer, Engine
from ihtox_eval.errors import cause_of
from ihtox_eval.io.credentials import redacted
from ihtox_eval.remedies.base import Ability
from ihtox_eval.text.replies import Ending, Reply

# By name: importing the clients would slow down every run that uses none of them.
_TEXT_CLIENTS = {"LocalCompletionsAPI", "OpenAICompletionsAPI"}
_CHAT_CLIENTS = {"LocalChatCompletion", "OpenAIChatCompletion", "AnthropicChat"}
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504, 529)
_GIVE_UP_AFTER = 5  # requests in a row that did not reach the server


def _client(lm: Any) -> str:
    """The class that decides what a request looks like."""
    return next((c.__name__ for c in type(lm).__mro__ if "_create_payload" in vars(c)), "")


class ServerEngine(Engine):
    @classmethod
    def drives(cls, lm: Any) -> bool:
        return _client(lm) in _TEXT_CLIENTS | _CHAT_CLIENTS

    @property
    def lacks(self) -> Mapping[Ability, str]:
        chat = (Ability.LIKELIHOODS, Ability.CONTINUING) if self._is_chat else ()
        return NO_HOOKS | dict.fromkeys(chat, "it takes chat messages")

    @property
    def has_chat_template(self) -> bool:
        # A text client applies the template only where it sends tokens.
        return self._is_chat or (self.lm.tokenized_requests and super().has_chat_template)

    @property
    def _is_chat(self) -> bool:
        return _client(self.lm) in _CHAT_CLIENTS

    def generate(self, requests: Sequence[Instance]) -> list[Reply]:
        lm, self._unreached, self._given_up = self.lm, 0, threading.Event()
        payloads = [self._payload(*request.args) for request in requests]
        pool = ThreadPoolExecutor(lm._concurrent * lm._batch_size)
        try:
            replies = pool.map(self._ask, requests, payloads)
            return list(tqdm(replies, "Requesting API", len(requests)))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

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
            known = {"header": self.lm.header, "url": self.lm.base_url}
            return replace(reply, error=redacted(str(reply.error), known)[:300])
        # Not every client sends every stop string.
        stops, marker = request.args[1].get("until"), getattr(self.lm, "think_end_token", None)
        text = postprocess_generated_text(reply.text, stops, marker)
        reply = self.finished(replace(reply, text=text))
        self.lm.cache_hook.add_partial("generate_until", request.args, Answer.of(reply))
        return reply

    def _post(self, payload: dict[str, Any]) -> Reply:
        lm = self.lm
        if self._given_up.is_set():
            return _failure("not sent, since the server could not be reached")
        retry = Retry(
            lm.max_retries - 1,
            allowed_methods=None,
            status_forcelist=_PASSING_FAULTS,
            backoff_factor=1,
            raise_on_status=False,
        )
        options = {"headers": lm.header, "verify": lm.verify_certificate, "timeout": lm.timeout}
        try:
            with http.Session() as session:
                for scheme in ("http://", "https://"):
                    session.mount(scheme, http.adapters.HTTPAdapter(max_retries=retry))
                response = session.post(lm.base_url, json=payload, **options)
        except http.RequestException as error:
            self._unreached += 1
            if self._unreached >= _GIVE_UP_AFTER:
                self._given_up.set()
            return _failure(cause_of(error))
        self._unreached = 0
        if not response.ok:
            return _failure(f"HTTP {response.status_code}: {' '.join(response.text.split())}")
        try:
            return _read(response.json())
        except (ValueError, LookupError, TypeError, AttributeError):
            return _failure(f"a response of unknown shape: {' '.join(response.text.split())}")


def _failure(cause: str) -> Reply:
    return Reply(ending=Ending.ERROR, error=cause)


def _read(body: Any) -> Reply:
    if body.get("error"):
        return _failure(str(body["error"]))
    if "choices" in body:
        choice = body["choices"][0]
        message = choice.get("message") or {"content": choice.get("text")}
        text, why = message.get("content"), choice.get("finish_reason")
        reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
    else:
        text, reasoning = (
            "".join(b.get(k, "") for b in body["content"]) for k in ("text", "thinking")
        )
        why = body.get("stop_reason")
    if (text is None and not reasoning) or why in ("content_filter", "error", "abort"):
        return _failure(f"no content, and the finish reason {why}")
    endings = {"length": Ending.LENGTH, "max_tokens": Ending.LENGTH, None: Ending.UNKNOWN}
    return Reply(text or "", reasoning, ending=endings.get(why, Ending.STOP))
