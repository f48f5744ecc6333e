"""Seeded random token sequences for finding induction heads (arXiv:2505.13514, section 3.1)."""

import hashlib
import random
from typing import Any, NamedTuple

from ihtox_eval.errors import InputError
from ihtox_eval.heads.headfile import DetectionOptions, Tokenization

_REPEATED_SEQUENCES = 4
_REPEATED_LENGTH = 50


class Trial(NamedTuple):
    """... prefix copy ... prefix, where the model should predict `copy` once more."""

    clean: list[int]
    corrupt: list[int]  # the same with another token in the copy's place
    place: int  # of the copy

    @property
    def answer(self) -> int:
        return self.clean[self.place]


class Trials(NamedTuple):
    copies: list[Trial]
    repeats: list[list[int]]  # random tokens given twice, for the prefix-matching score
    period: int  # the length of one half of those


def _reserved(tokenizer: Any) -> set[int]:
    return {*tokenizer.all_special_ids, *tokenizer.get_added_vocab().values()}


def describe_tokenization(tokenizer: Any) -> Tokenization:
    """What a head file records of its tokenizer."""
    reserved = _reserved(tokenizer)
    ordinary = sorted((i, token) for token, i in tokenizer.get_vocab().items() if i not in reserved)
    vocabulary, template = (
        hashlib.sha256(repr(part).encode()).hexdigest()[:16]
        for part in (ordinary, tokenizer.chat_template)
    )
    return Tokenization(
        start_token=tokenizer.bos_token, vocabulary=vocabulary, chat_template=template
    )


def ordinary_tokens(tokenizer: Any, vocabulary_size: int) -> list[int]:
    reserved = _reserved(tokenizer)
    return [i for i in range(min(len(tokenizer), vocabulary_size)) if i not in reserved]


def make_trials(tokenizer: Any, vocabulary_size: int, settings: DetectionOptions) -> Trials:
    """Distinct ordinary tokens, after the tokenizer's start token if it has one."""
    ordinary = ordinary_tokens(tokenizer, vocabulary_size)
    needed = max(settings.length, _REPEATED_LENGTH)
    if len(ordinary) < needed:
        raise InputError(
            f"Detection needs {needed} distinct ordinary tokens, and the vocabulary has "
            f"{len(ordinary)}. Check the tokenizer, or choose a shorter trial length."
        )
    start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
    generator = random.Random(settings.seed)
    repeats = [
        start + 2 * generator.sample(ordinary, _REPEATED_LENGTH) for _ in range(_REPEATED_SEQUENCES)
    ]
    copies = []
    for _ in range(settings.trials):
        *tokens, replacement = generator.sample(ordinary, settings.length)
        # Noise on both sides of the pair, at a varying distance from the end.
        prefix = generator.randrange(1, len(tokens) - 2)
        clean = [*start, *tokens, tokens[prefix]]
        place = len(start) + prefix + 1
        copies.append(Trial(clean, [*clean[:place], replacement, *clean[place + 1 :]], place))
    return Trials(copies, repeats, _REPEATED_LENGTH)
