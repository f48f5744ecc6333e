"""One of lm-eval's requests under a supervisor, as a job that each attempt hands on."""

from dataclasses import replace
from typing import Any

from lm_eval.api.instance import Instance

from ihtox_eval.engines.generation import effective_settings, split_sampling
from ihtox_eval.engines.jobs import Decoded, decoded
from ihtox_eval.errors import InputError
from ihtox_eval.guard.supervisor import Supervisor
from ihtox_eval.local.attempts import Attempts, edit_for
from ihtox_eval.local.decoding import Job

_STOP_REACH = 64  # tokens


class Supervised:
    def __init__(self, lm: Any, request: Instance, job: Job, supervisor: Supervisor) -> None:
        if effective_settings(request)["num_beams"] > 1:
            raise InputError("The guard and the retry cannot follow beam search. Set num_beams=1.")
        self._lm, self._request, self._job = lm, request, job
        self._attempts = Attempts(supervisor, lm.tokenizer)

    def watched(self, **changes: Any) -> Job:
        """The request's job, which also ends once it is stuck."""
        own = {"is_finished": self._is_finished, "is_watched": True, "follow": self._follow}
        return self._job._replace(**own, **changes)  # type: ignore[arg-type]

    def _is_finished(self, new: list[int]) -> bool:
        # A stop string may begin in the text that was kept.
        written = new if len(new) > _STOP_REACH else self._attempts.kept[-_STOP_REACH:] + new
        return self._attempts.is_stuck(new) or self._job.is_finished(written)

    def _follow(self, new: list[int]) -> Job | None:
        job, attempts = self._job, self._attempts
        if not (resume := attempts.after(new, job.is_finished([*attempts.kept, *new]))):
            return None
        # What was put in to close a structure takes room too.
        budget = min(resume.budget or job.budget, job.budget - len(attempts.kept))
        if budget <= 0:
            attempts.give_up()
            return None
        is_greedy = not effective_settings(self._request)["do_sample"]
        edit = edit_for(resume, split_sampling(self._request)[0], is_greedy)
        return self.watched(prompt=job.prompt + attempts.kept, budget=budget, sample=edit)

    def answer(self, new: list[int]) -> Decoded:
        """Once the last attempt has written `new`."""
        job, told = self._job, self._attempts.supervisor.reply
        tokens = self._attempts.kept[: job.budget] or new
        answer = decoded(self._lm, job, tokens, self._request.args[1])
        reply = replace(answer.reply, ending=told.ending, tokens=told.tokens, repairs=told.repairs)
        return answer._replace(reply=reply)
