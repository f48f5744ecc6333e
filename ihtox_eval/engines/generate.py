"""transformers' own `generate`, behind lm-eval's `hf` model."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import Collator
from tqdm import tqdm
from transformers import LogitsProcessorList

from ihtox_eval.engines.base import NO_HOOKS, Answer, Engine
from ihtox_eval.engines.generation import PLAIN_GREEDY, effective_settings, split_sampling
from ihtox_eval.engines.jobs import Decoded, Work, decoded, make_job, stops
from ihtox_eval.engines.templates import Messages, templated
from ihtox_eval.errors import InputError
from ihtox_eval.local.decoding import Job
from ihtox_eval.local.loaded_model import LoadedModel
from ihtox_eval.local.supervised_job import SupervisedJob
from ihtox_eval.patching import replaced
from ihtox_eval.remedies.base import Ability, LogitEdit
from ihtox_eval.text.replies import Ending, Reply

_UNPROBED = ("cpu",)  # lm-eval probes until memory runs out, which a CPU process does not survive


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
    def __init__(self, lm: Any) -> None:
        super().__init__(lm)
        self.loaded = LoadedModel(lm.model)
        self._penalties: LogitEdit | None = None

    @classmethod
    def drives(cls, lm: Any) -> bool:
        is_stock = type(lm).generate_until.__qualname__ == "HFLM.generate_until"
        return is_stock and hasattr(lm.model, "generation_config")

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

    def generate(self, requests: Sequence[Instance], quiet: bool = False) -> list[Reply]:
        replies = {}
        for index, answer in self.answer(requests, quiet):
            replies[index] = reply = self.finished(answer.reply)
            self.lm.cache_hook.add_partial("generate_until", requests[index].args, Answer.of(reply))
        return [replies[index] for index in range(len(requests))]

    def answer(self, requests: Sequence[Instance], quiet: bool) -> Iterator[tuple[int, Decoded]]:
        """Each request's index and answer, as they finish."""
        lm, waiting = self.lm, dict(enumerate(requests))
        for index, request in waiting.items():
            if hasattr(request, "fitted_to"):  # the repetition tasks' requests
                waiting[index] = request.fitted_to(lm.tokenizer, lm.max_length)
        while waiting:
            running, waiting = waiting, {}
            answers = self.answer_once(running)
            for index, answer in self.progress(answers, len(running), "generate_until", quiet):
                request = running[index]
                # Only greedy or seeded decoding is sure to give the same text with more room.
                is_cut = answer.reply.ending is Ending.LENGTH and hasattr(request, "extended_for")
                extends = is_cut and effective_settings(request) == PLAIN_GREEDY
                extends = extends and not answer.reply.repairs
                if extends and (longer := request.extended_for(answer.reply.text)):
                    waiting[index] = longer
                else:
                    yield index, answer

    def answer_once(self, requests: Mapping[int, Instance]) -> Iterator[tuple[int, Decoded]]:
        """With the budgets as they stand."""
        work = {i: (r, make_job(self.lm, r, self._penalties)) for i, r in requests.items()}
        supervised, first = {}, dict(work)
        for index, (request, job) in work.items():
            if supervisor := self.supervisor(request.args[0], request.args[1], job.budget):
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
                answer = decoded(self.lm, job, own.tokens or tokens, request.args[1])
                yield index, answer._replace(reply=own.annotated(answer.reply))
            else:
                yield index, decoded(self.lm, job, tokens, request.args[1])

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
        """Each index with its new tokens, in the batches that `hf` would form."""
        lm = self.lm
        batches = Collator(
            list(work),
            sort_fn=lambda index: (-len(work[index][1].prompt), work[index][0].args[0]),
            group_fn=lambda index: (
                work[index][0].args[1] | {"seed": "seed" in work[index][0].args[1]}
            ),
            group_by="gen_kwargs",
        )
        for batch in batches.get_batched(n=batch_size):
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
                    stop=stops(lm, request.args[1]),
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

    def rows_at_once(self, longest: Any = None) -> int:
        """Call this without hooks in place: the probe for `auto` runs the model."""
        lm = self.lm
        if lm.batch_size != "auto":
            return int(lm.batch_size)
        if lm.device.type in _UNPROBED:
            return int(min(16, lm.max_batch_size))
        with self.alone():
            return int(HFLM._detect_batch_size(lm, longest and [longest]))

    def alone(self) -> contextlib.AbstractContextManager[None]:
        """Around `hf` code that would wait for other processes, which may have nothing to run."""
        return replaced(self.lm, "_world_size", 1)

    def progress(self, items: Any, total: int, kind: str, quiet: bool) -> Iterator[Any]:
        yield from tqdm(items, f"Running {kind} requests", total, disable=quiet or self.lm.rank > 0)

    def judge(self) -> Any:
        """The loaded weights, on their device and as they are quantized, behind the stock class."""
        judge = object.__new__(HFLM)
        vars(judge).update(vars(self.lm), cache_hook=CacheHook(None))
        # The logits of a whole batch of texts would take gigabytes.
        vars(judge).update(batch_size_per_gpu=1, logits_cache=False)
        return judge
