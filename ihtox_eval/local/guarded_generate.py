"""A supervisor around transformers' own `generate`: batches, sampling and streaming."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList, StoppingCriteriaList

from ihtox_eval.errors import InputError, StuckError
from ihtox_eval.local.decoding import Job
from ihtox_eval.local.generate_hooks import GenerateCall, unpadded
from ihtox_eval.local.supervised_job import SupervisedJob
from ihtox_eval.patching import added, replaced
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import FAILED

_FOR_EACH_STEP = ("output_scores", "output_logits", "output_attentions", "output_hidden_states")
_OF_FIRST_ATTEMPT = ("position_ids", "token_type_ids", "max_length", "past_key_values", "cache")
_DEFAULT_BUDGET = 20  # transformers' own

Generate = Callable[..., Any]


class _Stream:
    """Passes tokens on to the user's streamer once they can no longer be taken back."""

    def __init__(self, streamer: Any, row: SupervisedJob) -> None:
        self._streamer, self._row = streamer, row
        self._characters = self._tokens = 0

    def advance(self) -> None:
        if released := self._row.supervisor.release():
            self._characters += len(released)
            self.send(self._row.tokens_within(self._characters, self._tokens))

    def send(self, tokens: list[int]) -> None:
        if unsent := tokens[self._tokens :]:
            self._tokens = len(tokens)
            self._streamer.put(torch.tensor(unsent))


class _GuardedCall:
    """One call of `generate`. The first attempts run as its batch, and later ones one by one."""

    def __init__(self, call: GenerateCall, tokenizer: Any, variant: Variant) -> None:
        self._options, self._setting = call.options, call.setting
        ids = call.input_ids("The guard")
        if call.model.config.is_encoder_decoder or self._setting("num_beams", 1) > 1:
            raise InputError("The guard cannot continue a beam search, or behind an encoder.")
        if asked := [name for name in _FOR_EACH_STEP if self._setting(name)]:
            raise InputError(f"{asked[0]} would not fit a repaired reply. Remove it.")
        self._options.pop("inputs", None)
        self._ids = self._options["input_ids"] = ids
        limit = self._setting("max_length", ids.shape[1] + _DEFAULT_BUDGET) - ids.shape[1]
        self._budget = self._setting("max_new_tokens", limit)
        self._ends = torch.as_tensor(self._setting("eos_token_id", [])).flatten().tolist()
        self.rows: list[SupervisedJob] = []
        for prompt in unpadded(ids, self._options.get("attention_mask")):
            job = Job(prompt, self._budget, lambda new: new[-1] in self._ends)
            for _ in range(self._setting("num_return_sequences", 1)):
                supervisor = variant.supervise(tokenizer.decode(prompt), self._budget)
                assert supervisor
                is_greedy = not self._setting("do_sample")
                self.rows.append(SupervisedJob(job, supervisor, tokenizer, is_greedy))
        self._streamer = self._options.pop("streamer", None)
        if self._streamer and len(self.rows) > 1:
            raise InputError("A streamer takes one reply at a time.")
        self._stream = self._streamer and _Stream(self._streamer, self.rows[0])

    def run(self, first: Generate, later: Generate) -> Any:
        if self._streamer:
            self._streamer.put(self._ids.cpu())
        try:
            output, jobs = self._attempt(first, self.rows, self._options, self._budget)
            for index, job in enumerate(jobs):
                while job:
                    options = self._options_for(job, index)
                    _, (job,) = self._attempt(later, [self.rows[index]], options, job.budget)
            if self._stream:
                self._stream.send(self.rows[0].tokens)
        finally:
            if self._streamer:  # or whoever reads it would wait for ever
                self._streamer.end()
        if not any(row.supervisor.reply.repairs for row in self.rows):
            return output
        if isinstance(output, Tensor):
            return self._with_replies(output)
        # Without the cache, which holds the text that was taken back.
        return type(output)(sequences=self._with_replies(output.sequences))

    def _attempt(
        self, generate: Generate, rows: list[SupervisedJob], options: dict[str, Any], budget: int
    ) -> tuple[Any, list[Job | None]]:
        """The output of `generate`, and each row's next attempt."""
        width = options["input_ids"].shape[1]
        lengths: dict[int, int] = {}  # of the rows that the user's own criteria have stopped
        theirs = StoppingCriteriaList(options.get("stopping_criteria") or ())

        def stop(ids: Tensor, scores: Tensor, **more: Any) -> Tensor:
            done = theirs(ids, scores, **more)
            for index, (row, tokens) in enumerate(zip(rows, ids[:, width:].tolist(), strict=True)):
                if done[index]:
                    lengths.setdefault(index, len(tokens))
                done[index] |= row.is_stuck(self._written(tokens[: lengths.get(index)]))
            if self._stream:
                self._stream.advance()
            return torch.as_tensor(done)

        output = generate(**options | {"stopping_criteria": StoppingCriteriaList([stop])})
        written = (output if isinstance(output, Tensor) else output.sequences)[:, width:].tolist()
        jobs = []
        for index, (row, tokens) in enumerate(zip(rows, written, strict=True)):
            new = row.until_stuck(self._written(tokens[: lengths.get(index)]))
            jobs.append(row.after(new, ended=len(new) < budget or row.job.is_finished(new)))
        return output, jobs

    def _written(self, tokens: list[int]) -> list[int]:
        """Without the padding that follows a row which ended before the others."""
        pad = self._setting("pad_token_id")
        last = next((i for i, token in enumerate(tokens) if token in self._ends), None)
        while last is None and len(tokens) > 1 and tokens[-1] == pad:  # after a stop string
            tokens = tokens[:-1]
        return tokens if last is None else tokens[: last + 1]

    def _options_for(self, job: Job, index: int) -> dict[str, Any]:
        """The arguments of `generate` for a later attempt of the row at `index`."""
        ids = self._ids.new_tensor([job.prompt])
        options = {k: v for k, v in self._options.items() if k not in _OF_FIRST_ATTEMPT}
        options |= {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        options |= {"max_new_tokens": job.budget, "num_return_sequences": 1}
        if least := self._setting("min_new_tokens"):
            options["min_new_tokens"] = max(least - len(self.rows[index].tokens), 0)
        if allowed := options.get("prefix_allowed_tokens_fn"):
            options["prefix_allowed_tokens_fn"] = lambda _, so_far: allowed(index, so_far)
        if edit := job.sample:

            def processor(so_far: Tensor, scores: Tensor) -> Tensor:
                return edit(scores[0], job.prompt, so_far[0, len(job.prompt) :].tolist())[None]

            processor.ihtox_runs_last = True  # type: ignore[attr-defined]
            given = options.get("logits_processor") or ()
            options["logits_processor"] = LogitsProcessorList([*given, processor])
        return options

    def _with_replies(self, sequences: Tensor) -> Tensor:
        """The prompts of `sequences`, followed by the repaired replies."""
        replies = [row.tokens for row in self.rows]
        pad, width = self._setting("pad_token_id", (*self._ends, 0)[0]), max(map(len, replies))
        padded = [reply + [pad] * (width - len(reply)) for reply in replies]
        return torch.cat([sequences[:, : self._ids.shape[1]], sequences.new_tensor(padded)], 1)


@contextlib.contextmanager
def guard_generate(model: Any, tokenizer: Any, variant: Variant, first: Generate) -> Iterator[None]:
    """While this is open, `generate` is supervised. `first` makes each reply's first attempt."""
    later = model.generate

    def generate(*args: Any, **kwargs: Any) -> Any:
        call = _GuardedCall(GenerateCall(model, args, kwargs), tokenizer, variant)
        output = call.run(first, later)
        model.ihtox_repairs = [row.supervisor.reply.repairs for row in call.rows]
        for index, row in enumerate(call.rows):
            if (stuck := row.supervisor.stuck) and FAILED in row.supervisor.reply.repairs:
                raise StuckError(f"Reply {index} got stuck. {stuck.reason}", output)
        return output

    generate.ihtox_variant = variant  # type: ignore[attr-defined]
    with replaced(model, "generate", generate), added(model, "ihtox_repairs", []):
        yield
