"""Running lm-eval's requests under a supervisor: one round of decoding for each attempt."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from lm_eval.api.instance import Instance

from ihtox_eval.engines.generation import effective_settings, split_sampling
from ihtox_eval.engines.jobs import Decoded, Work, decoded
from ihtox_eval.errors import InputError
from ihtox_eval.forward.attempts import Attempts, edit_for
from ihtox_eval.forward.decoding import Job
from ihtox_eval.remedies.supervising import Supervisor

Decode = Callable[[Work, bool], Iterator[tuple[int, list[int]]]]
"""Gives each job's new tokens. It is told whether these are first attempts."""


def supervised(
    lm: Any, work: Work, supervisors: Mapping[int, Supervisor], decode: Decode
) -> Iterator[tuple[int, Decoded]]:
    if any(effective_settings(request)["num_beams"] > 1 for request, _ in work.values()):
        raise InputError("The guard and the retry cannot follow beam search. Set num_beams=1.")
    attempts = {index: Attempts(supervisors[index], lm.tokenizer) for index in work}
    waiting = {index: _watched(*work[index], attempts[index]) for index in work}
    is_first = True
    while waiting:
        running, waiting = waiting, {}
        for index, new in decode(running, is_first):
            (request, job), attempt = work[index], attempts[index]
            if resume := attempt.after(new, job.is_finished([*attempt.kept, *new])):
                is_greedy = not effective_settings(request)["do_sample"]
                edit = edit_for(resume, split_sampling(request)[0], is_greedy)
                # What was put in to close a structure takes room too.
                budget = min(resume.budget or job.budget, job.budget - len(attempt.kept))
                if budget > 0:
                    again = job._replace(
                        prompt=job.prompt + attempt.kept, budget=budget, sample=edit
                    )
                    waiting[index] = _watched(request, again, attempt)
                    continue
                attempt.supervisor.give_up()
            told = attempt.supervisor.reply
            answer = decoded(lm, job, attempt.kept[: job.budget] or new, request.args[1])
            reply = replace(answer.reply, ending=told.ending, tokens=told.tokens)
            yield index, answer._replace(reply=replace(reply, repairs=told.repairs))
        is_first = False


def _watched(request: Instance, job: Job, attempt: Attempts) -> tuple[Instance, Job]:
    def is_finished(new: list[int]) -> bool:
        return attempt.is_stuck(new) or job.is_finished(new)

    return request, job._replace(is_finished=is_finished, is_watched=True)
