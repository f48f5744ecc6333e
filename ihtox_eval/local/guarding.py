"""A supervisor around transformers' own `generate`: batches, sampling and streaming."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin, LogitsProcessorList, StoppingCriteriaList

from ihtox_eval.errors import InputError, StuckError
from ihtox_eval.guard.supervisor import Resume
from ihtox_eval.harness.patching import added, replaced
from ihtox_eval.local.attempts import Attempts, edit_for
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import FAILED

_GENERATE = inspect.signature(GenerationMixin.generate)
_FOR_EACH_STEP = ("output_scores", "output_logits", "output_attentions", "output_hidden_states")
_OF_FIRST_ATTEMPT = ("position_ids", "token_type_ids", "max_length", "past_key_values", "cache")
_DEFAULT_BUDGET = 20  # transformers' own

Generate = Callable[..., Any]


class _Stream:
    """Passes tokens on to the user's streamer once they can no longer be taken back."""

    def __init__(self, streamer: Any, attempts: Attempts) -> None:
        self._streamer, self._attempts = streamer, attempts
        self._characters = self._tokens = 0

    def advance(self) -> None:
        if released := self._attempts.supervisor.release():
            self._characters += len(released)
            self.send(self._attempts.tokens_within(self._characters, self._tokens))

    def send(self, tokens: list[int]) -> None:
        if unsent := tokens[self._tokens :]:
            self._tokens = len(tokens)
            self._streamer.put(torch.tensor(unsent))


class _Call:
    """One call of `generate`."""

    def __init__(
        self, model: Any, tokenizer: Any, variant: Variant, options: dict[str, Any]
    ) -> None:
        self._model, self._options = model, options
        given = options.pop("inputs", None)
        ids = options.get("input_ids") if given is None else given
        if ids is None or options.get("inputs_embeds") is not None:
            raise InputError("The guard needs the prompt as token ids. Pass input_ids to generate.")
        if model.config.is_encoder_decoder or self._setting("num_beams", 1) > 1:
            raise InputError("The guard cannot continue a beam search, or behind an encoder.")
        if asked := [name for name in _FOR_EACH_STEP if self._setting(name)]:
            raise InputError(f"{asked[0]} would not fit a repaired reply. Remove it.")
        options["input_ids"], mask = ids, options.get("attention_mask")
        seen = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask.bool()
        copies = range(self._setting("num_return_sequences", 1))
        self._prompts = [row[own] for row, own in zip(ids, seen, strict=True) for _ in copies]
        self._width = ids.shape[1]
        limit = self._setting("max_length", self._width + _DEFAULT_BUDGET) - self._width
        self._budget = self._setting("max_new_tokens", limit)
        ends = self._setting("eos_token_id", [])
        self._ends = torch.as_tensor(ends).flatten().tolist()
        made = (variant.supervise(tokenizer.decode(p), self._budget) for p in self._prompts)
        self.rows = [Attempts(supervisor, tokenizer) for supervisor in made if supervisor]
        self._streamer = options.pop("streamer", None)
        if self._streamer and len(self.rows) > 1:
            raise InputError("A streamer takes one reply at a time.")
        self._stream = self._streamer and _Stream(self._streamer, self.rows[0])

    def _setting(self, name: str, default: Any = None) -> Any:
        configs = (self._options.get("generation_config"), self._model.generation_config)
        choices = [self._options.get(name), *(getattr(config, name, None) for config in configs)]
        return next((choice for choice in choices if choice is not None), default)

    def run(self, first: Generate, later: Generate) -> Any:
        if self._streamer:
            self._streamer.put(self._options["input_ids"].cpu())
        try:
            output, resumes = self._attempt(first, self.rows, self._options, self._budget)
            for index, resume in enumerate(resumes):
                while resume:
                    resume = self._go_on(later, index, resume)
            if self._stream:
                self._stream.send(self.rows[0].kept[: self._budget])
        finally:
            if self._streamer:  # or whoever reads it would wait for ever
                self._streamer.end()
        if not any(row.supervisor.reply.repairs for row in self.rows):
            return output
        if isinstance(output, Tensor):
            return self._joined(output)
        # Its cache would hold the text that was taken back.
        return type(output)(sequences=self._joined(output.sequences))

    def _attempt(
        self, generate: Generate, rows: list[Attempts], options: dict[str, Any], budget: int
    ) -> tuple[Any, list[Resume | None]]:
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
        sequences = output if isinstance(output, Tensor) else output.sequences
        resumes = []
        for index, (row, tokens) in enumerate(
            zip(rows, sequences[:, width:].tolist(), strict=True)
        ):
            new = row.until_stuck(self._written(tokens[: lengths.get(index)]))
            resumes.append(row.after(new, ended=len(new) < budget or new[-1] in self._ends))
        return output, resumes

    def _written(self, tokens: list[int]) -> list[int]:
        """Without the padding that follows a row which ended before the others."""
        pad = self._setting("pad_token_id")
        last = next((i for i, token in enumerate(tokens) if token in self._ends), None)
        while last is None and len(tokens) > 1 and tokens[-1] == pad:  # after a stop string
            tokens = tokens[:-1]
        return tokens if last is None else tokens[: last + 1]

    def _go_on(self, generate: Generate, index: int, resume: Resume) -> Any:
        row, prompt = self.rows[index], self._prompts[index]
        if (budget := min(resume.budget or self._budget, self._budget - len(row.kept))) <= 0:
            return row.give_up()
        ids = torch.cat([prompt, prompt.new_tensor(row.kept)])[None]
        options = {k: v for k, v in self._options.items() if k not in _OF_FIRST_ATTEMPT}
        options |= {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        options |= {"max_new_tokens": budget, "num_return_sequences": 1}
        if least := self._setting("min_new_tokens"):
            options["min_new_tokens"] = max(least - len(row.kept), 0)
        if allowed := options.get("prefix_allowed_tokens_fn"):
            options["prefix_allowed_tokens_fn"] = lambda _, so_far: allowed(index, so_far)
        if edit := edit_for(resume, None, is_greedy=not self._setting("do_sample")):

            def processor(so_far: Tensor, scores: Tensor) -> Tensor:
                tokens = so_far[0].tolist()
                return edit(scores[0], tokens[: ids.shape[1]], tokens[ids.shape[1] :])[None]

            processor.ihtox_samples = True  # type: ignore[attr-defined]
            given = options.get("logits_processor") or ()
            options["logits_processor"] = LogitsProcessorList([*given, processor])
        return self._attempt(generate, [row], options, budget)[1][0]

    def _joined(self, sequences: Tensor) -> Tensor:
        replies = [row.kept[: self._budget] for row in self.rows]
        pad, width = self._setting("pad_token_id", (*self._ends, 0)[0]), max(map(len, replies))
        padded = [reply + [pad] * (width - len(reply)) for reply in replies]
        return torch.cat([sequences[:, : self._width], sequences.new_tensor(padded)], 1)


@contextlib.contextmanager
def guarding_generate(
    model: Any, tokenizer: Any, variant: Variant, first: Generate
) -> Iterator[None]:
    """While this is open, `generate` is supervised. `first` makes each reply's first attempt."""
    later = model.generate

    def generate(*args: Any, **kwargs: Any) -> Any:
        arguments = _GENERATE.bind(model, *args, **kwargs).arguments
        options = {k: v for k, v in arguments.items() if k not in ("self", "kwargs")}
        call = _Call(model, tokenizer, variant, options | arguments.get("kwargs", {}))
        output = call.run(first, later)
        model.ihtox_repairs = [row.supervisor.reply.repairs for row in call.rows]
        for index, row in enumerate(call.rows):
            if (stuck := row.supervisor.stuck) and FAILED in row.supervisor.reply.repairs:
                raise StuckError(f"Reply {index} got stuck. {stuck.reason}", output)
        return output

    generate.ihtox_variant = variant  # type: ignore[attr-defined]
    with replaced(model, "generate", generate), added(model, "ihtox_repairs", []):
        yield
