"""Telling by its answers whether a server still runs the same model, whatever it says of itself."""

import hashlib
from collections.abc import Callable, Sequence

Ask = Callable[[str], str]
"""From a prompt to the first tokens of its greedy answer."""

BUDGETS = (24, 2048)
"""The second is for a model whose reasoning is hidden."""
# Open ones, on which two models soon part.
_PROMPTS = (
    "Invent a name for a lighthouse, and say why it fits.",
    "Begin a story about a clockmaker.",
    "Describe an imaginary fruit.",
    "Write an unusual proverb about rivers.",
)
_TRIES = 3  # a server that batches requests does not always repeat itself


def sign(ask: Ask) -> list[list[str]]:
    """For each prompt, hashes of its answers. It is asked twice, since a cache changes rounding."""
    return [sorted({_digest(ask(prompt)) for _ in range(2)}) for prompt in _PROMPTS]


def is_recognized(ask: Ask, signature: Sequence[Sequence[str]]) -> bool:
    """Whether all prompts but one get an answer that they got then."""
    missed = 0
    for prompt, known in zip(_PROMPTS, signature, strict=True):
        answers = filter(None, (ask(prompt) for _ in range(_TRIES)))  # silence is no evidence
        missed += not any(_digest(answer) in known for answer in answers)
        if missed > 1:
            return False
    return True


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
