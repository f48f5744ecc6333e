"""What all engines over HTTP share: concurrent requests, and failures as failed replies."""

import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from typing import Any

from ihtox_eval.engines.base import NO_CONTINUING, NO_HOOKS, NO_SCORES, Engine
from ihtox_eval.engines.model_signature import BUDGETS
from ihtox_eval.engines.request import Request, cut_at_stops
from ihtox_eval.errors import InputError, is_loop_error
from ihtox_eval.io.server import Server, ServerError
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.remedies.base import Ability
from ihtox_eval.text.replies import Ending, Reply

_COMPARED = 120  # characters: later ones differ between runs of one model
_GIVE_UP_AFTER = 5  # requests in a row that did not reach the server

Body = dict[str, Any]


class HttpEngine(Engine):
    server: Server
    probes = True
    """Whether it may send test requests, to learn what the server does."""

    @abstractmethod
    def body(self, request: Request) -> Body:
        """The JSON to send for a request, without the variant."""

    @abstractmethod
    def send(self, body: Body) -> Reply:
        """One plain call to the server. Raises ServerError."""

    def send_under_variant(self, request: Request, body: Body) -> Reply:
        return self.send(body)

    @property
    def lacks(self) -> Mapping[Ability, str]:
        return NO_HOOKS | NO_CONTINUING | (NO_SCORES if self.takes_messages else {})

    def request_fields(self, prompt: Prompt) -> dict[str, Any]:
        names = {"tools", "tool_choice", "response_format"}
        return prompt.model_dump(include=names, exclude_none=True)

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        self._unreached, self._given_up = 0, threading.Event()
        bodies = list(map(self.body, requests))  # so a bad request is refused before any is sent

        def ask(index: int) -> tuple[int, Reply]:
            return index, self._ask(requests[index], bodies[index])

        # Unlike an executor's, these threads do not keep the program alive after Ctrl-C.
        with ThreadPool(self.rows_at_once()) as pool:
            yield from pool.imap_unordered(ask, range(len(requests)))

    def _ask(self, request: Request, body: Body) -> Reply:
        if self._given_up.is_set():
            return _failure("not sent, since the server could not be reached")
        try:
            reply = self.send_under_variant(request, body)
        except ServerError as error:
            if is_loop_error(str(error)):
                return Reply(ending=Ending.REPETITION)
            self._unreached = 0 if error.status else self._unreached + 1
            if self._unreached >= _GIVE_UP_AFTER:
                self._given_up.set()
            return _failure(str(error))
        self._unreached = 0
        if reply.failed:
            return _failure(self.server.without_secrets(str(reply.error)))
        # Servers take only a few stop strings, so we apply them all.
        end_of_reasoning = getattr(self.lm, "think_end_token", None)
        return replace(reply, text=cut_at_stops(reply.text, request.stops, end_of_reasoning))

    def start_of_answer(self, prompt: str) -> str:
        """Under no remedy, and greedily. Empty if the budget ends before any text is shown."""
        messages = [{"role": "user", "content": prompt}]
        context = self.render(messages, None) if self.takes_messages else prompt
        for budget in BUDGETS:
            settings = {"max_gen_toks": budget, "do_sample": False, "temperature": 0, "until": []}
            try:
                reply = self.send(self.body(Request(context, settings)))
            except ServerError as error:
                if error.status == 400 and budget != BUDGETS[-1]:  # too small to reason in
                    continue
                raise InputError(f"A test request to the server failed: {error}.") from None
            if reply.whole_text.strip() or reply.ending is not Ending.LENGTH:
                return reply.whole_text[:_COMPARED] or "(no answer)"
        return ""


def _failure(cause: str) -> Reply:
    return Reply(ending=Ending.ERROR, error=cause)
