"""The most and the least frequent words of a corpus (arXiv:2505.13514, section 2)."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from ihtox_eval.errors import InputError


@dataclass(frozen=True)
class Vocabulary:
    """Both lists run from more to less frequent. `candidates` is what the percentage is of."""

    common: tuple[str, ...]
    rare: tuple[str, ...]
    candidates: int


def build_vocabulary(
    frequencies: Mapping[str, float],
    *,
    percent: float = 1.0,
    dictionary: Collection[str] | None = None,
    tokenizers: Sequence[str] = (),
    exclude: Collection[str] = (),
) -> Vocabulary:
    """The top and bottom `percent` of the words that occur, rounded up to whole words.

    Candidates must be in `dictionary`, and one token after a space for each of `tokenizers`.
    Words in `exclude` go after the cut and are not replaced, so the rest stay within it.
    """
    if not 0 < percent <= 50:
        raise InputError(f"--percent is {percent:g}. Use a number above 0 and at most 50.")
    words = [word for word, frequency in frequencies.items() if frequency > 0]
    if dictionary is not None:
        known = set(dictionary)
        words = [word for word in words if word in known]
    for name in tokenizers:
        words = _single_tokens(words, name)
    words.sort(key=lambda word: (-frequencies[word], word))
    # In floats 7% of 100 is a hair over 7, and would round up to 8.
    size = math.ceil(Fraction(str(percent)) * len(words) / 100)
    if not words or frequencies[words[size - 1]] <= frequencies[words[-size]]:
        raise InputError(
            f"The {len(words)} candidate words are too few, or too alike in frequency, to tell "
            "common from rare. Use more words, fewer filters or a lower --percent."
        )
    unwanted = {word.casefold() for word in exclude}
    common, rare = (
        tuple(word for word in end if word.casefold() not in unwanted)
        for end in (words[:size], words[-size:])
    )
    if not common or not rare:
        raise InputError("--exclude leaves one of the lists empty. Raise --percent.")
    return Vocabulary(common, rare, len(words))


def _single_tokens(words: list[str], name: str) -> list[str]:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        where = "in that folder" if Path(name).is_dir() else "on the hub or in its cache"
        raise InputError(
            f"No tokenizer {name!r} could be loaded {where}. Give a model's name or folder."
        ) from error
    if not words:
        return words
    # SentencePiece tokenizers add a space of their own at the start, so count after another word.
    lead, *encoded = tokenizer(["a", *(f"a {word}" for word in words)], add_special_tokens=False)[
        "input_ids"
    ]
    return [
        word
        for word, ids in zip(words, encoded, strict=True)
        if ids[:-1] == lead and ids[-1] != tokenizer.unk_token_id
    ]
