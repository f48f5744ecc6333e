"""The engine for lm-eval's stock `hf` model: transformers' own `generate`."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from transformers import LogitsProcessorList

from ihtox_eval.engines.base import NO_HOOKS, Engine, Limits
from ihtox_eval.engines.chat_templates import Messages, templated
from ihtox_eval.engines.local.jobs import (
    PLAIN_GREEDY,
    Decoded,
    Work,
    decoded,
    effective_settings,
    make_job,
    split_sampling,
    stops,
)
from ihtox_eval.engines.request import Request, key_of
from ihtox_eval.errors import InputError
from ihtox_eval.local.decoding import Job
from ihtox_eval.local.loaded_model import LoadedModel
from ihtox_eval.local.supervised_job import SupervisedJob
from ihtox_eval.remedies.base import Ability, LogitEdit
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import Ending, Reply


class _RowByRow:
    """Each job's own edits, and an end token for one that its supervisor has stopped."""

    ihtox_runs_last = True  # so it stays behind a variant's penalties

    def __init__(self, jobs: Sequence[Job], start: int, end: int) -> None:
        self._jobs, self._start, self._end = jobs, start, end
        self._done: set[int] = set()  # what follows in these rows is padding, and no text to watch

    def __call__(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        rows = enumerate(zip(scores, ids[:, self._start :].tolist(), strict=True))
        return torch.stack([self._edit(index, *row) for index, row in rows])

    def _edit(self, index: int, logits: torch.Tensor, new: list[int]) -> torch.Tensor:
        job = self._jobs[index]
        if job.is_supervised and new and index not in self._done:
            self._done |= {index} if len(new) >= job.budget or job.is_finished(new) else set()
        if index in self._done:
            logits = torch.full_like(logits, -torch.inf)
            logits[self._end] = 0
            return logits
        return job.sample(logits, job.prompt, new) if job.sample else logits


class GenerateEngine(Engine):
    def __init__(self, lm: Any, batch_size: Callable[[], int]) -> None:
        super().__init__(lm)
        self.loaded = LoadedModel(lm.model)
        self.limits = Limits(lm.tokenizer, lm.max_length)
        self._batch_size = batch_size
        self._penalties: LogitEdit | None = None

    @property
    def lacks(self) -> Mapping[Ability, str]:
        encoder = {Ability.CONTINUING: "an encoder reads its prompt"}
        return NO_HOOKS | ({} if self.lm.backend == "causal" else encoder)

    def render(self, messages: Messages, tools: Messages | None) -> str:
        lm = self.lm
        if not self.has_chat_template:
            raise InputError("messages and tools need a chat template, and this model has none")
        options = {"tokenize": False, "add_generation_prompt": True, **lm.chat_template_args}
        return templated(
            lambda plain: lm.tokenizer.apply_chat_template(plain, tools=tools, **options),
            messages,
            tools,
        )

    def room_after(self, context: str) -> int:
        return int(self.lm.max_length - self.lm.tok_batch_encode([context])[0].shape[1])

    def rows_at_once(self) -> int:
        return self._batch_size()

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        waiting = dict(enumerate(requests))
        while waiting:
            running, waiting = waiting, {}
            for index, answer in self.decode_once(running):
                if longer := _extended(running[index], answer.reply):
                    waiting[index] = longer
                else:
                    self.note_tokens(running[index].task, answer.prompt, answer.new)
                    yield index, answer.reply

    def decode_once(self, requests: Mapping[int, Request]) -> Iterator[tuple[int, Decoded]]:
        """With the budgets as they stand."""
        work = {i: (r, make_job(self.lm, r, self._penalties)) for i, r in requests.items()}
        supervised, first = {}, dict(work)
        for index, (request, job) in work.items():
            if supervisor := self.supervisor(request.context, request):
                settings = effective_settings(request)
                if settings["num_beams"] > 1:
                    raise InputError(
                        "The guard and the retry cannot follow beam search. Set num_beams=1."
                    )
                own = SupervisedJob(job, supervisor, self.lm.tokenizer, not settings["do_sample"])
                supervised[index] = own
                first[index] = request, own.first_attempt(self.variant.descales_repairs)
        for index, tokens in self._decode(first, self.rows_at_once()):
            request, job = work[index]
            if index in supervised:
                own = supervised.pop(index)
                answer = decoded(self.lm, request, job, own.tokens or tokens)
                yield index, answer._replace(reply=own.annotated(answer.reply))
            else:
                yield index, decoded(self.lm, request, job, tokens)

    def _decode(self, work: Work, batch_size: int) -> Iterator[tuple[int, list[int]]]:
        """Each index with its last attempt's tokens: one round for each attempt."""
        while work:
            running, work = work, {}
            for index, new in self._round(running, batch_size):
                request, job = running[index]
                if again := job.next_attempt and job.next_attempt(new):
                    work[index] = request, again
                else:
                    yield index, new

    def _round(self, work: Work, batch_size: int) -> Iterator[tuple[int, list[int]]]:
        """Each index with its new tokens."""
        lm = self.lm
        for batch in _batches(work, batch_size):
            request, jobs = work[batch[0]][0], [work[index][1] for index in batch]
            sampler, options = split_sampling(request)
            width = max(len(job.prompt) for job in jobs)
            start = width if lm.backend == "causal" else 1  # an encoder keeps the prompt
            if sampler or jobs[0].is_supervised:
                edits = _RowByRow(jobs, start, lm.eot_token_id)
                options["logits_processor"] = LogitsProcessorList([edits])
            ids = [[lm.tokenizer.pad_token_id] * (width - len(j.prompt)) + j.prompt for j in jobs]
            mask = [[0] * (width - len(job.prompt)) + [1] * len(job.prompt) for job in jobs]
            with self.generating(jobs[0].skips_descaling):
                rows = lm._model_generate(
                    torch.tensor(ids, device=lm.device),
                    attention_mask=torch.tensor(mask, device=lm.device),
                    stop=stops(lm, request),
                    **{"max_length": width + max(job.budget for job in jobs)} | options,
                )
            for index, job, row in zip(batch, jobs, rows[:, start:].tolist(), strict=True):
                row = row[: job.budget]  # or its supervisor would be fed the padding
                ends = (n for n in range(1, len(row)) if job.is_finished(row[:n]))
                yield index, row[: next(ends, len(row))]

    @contextlib.contextmanager
    def generating(self, skips_descaling: bool = False) -> Iterator[None]:
        """Around each call of the model's `generate`."""
        with self.loaded.without_checkpoint_settings():
            yield

    def note_tokens(self, task: str, prompt: Sequence[int], new: Sequence[int]) -> None:
        """Called with the tokens that were generated or scored for a task."""

    def settled_variant(self) -> Variant:
        """The variant, with nothing left for another process to choose."""
        return self.variant

    def notes(self) -> Any:
        """What it has noted for the results since `switch`, for another process's `add_notes`."""
        return None

    def add_notes(self, notes: Any) -> None:
        """Take in another process's `notes`."""


def _extended(request: Request, reply: Reply) -> Request | None:
    """Only greedy or seeded decoding is sure to write the same text again with more room."""
    is_cut = reply.ending is Ending.LENGTH and not reply.repairs
    if is_cut and request.extend and effective_settings(request) == PLAIN_GREEDY:
        return request.extend(reply.text)
    return None


def _batches(work: Work, size: int) -> Iterator[list[int]]:
    """The batches that `hf` would form: of equal settings, longest prompts first."""
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for index, (request, _) in work.items():
        groups[key_of(request.settings | {"seed": "seed" in request.settings})].append(index)
    for group in groups.values():
        group.sort(key=lambda index: (-len(work[index][1].prompt), work[index][0].context))
        yield from (group[start : start + size] for start in range(0, len(group), size))
