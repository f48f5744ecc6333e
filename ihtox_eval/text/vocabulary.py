"""The most and the least frequent words of a corpus (arXiv:2505.13514, section 2)."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ihtox_eval.errors import InputError
from ihtox_eval.estimates.shares import count_of
from ihtox_eval.text.wordlists import normalize_item


@dataclass(frozen=True)
class Vocabulary:
    """Both lists run from more to less frequent. `candidates` is what the percentage is of."""

    common: tuple[str, ...]
    rare: tuple[str, ...]
    candidates: int
    tied: int = 0
    """Words that tie with one in `rare`, and were left out by alphabetical order."""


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
    check_percent(percent)
    occurring = (word for word, frequency in frequencies.items() if frequency > 0)
    words = filter_words(occurring, dictionary, tokenizers)
    words.sort(key=lambda word: (-frequencies[word], word))
    size = count_of(len(words), percent)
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
    tied = sum(frequencies[word] == frequencies[words[-size]] for word in words[:-size])
    return Vocabulary(common, rare, len(words), tied)


def check_percent(percent: float) -> None:
    if not 0 < percent <= 50:
        raise InputError(f"--percent is {percent:g}. Use a number above 0 and at most 50.")


def filter_words(
    words: Iterable[str], dictionary: Collection[str] | None, tokenizers: Sequence[str]
) -> list[str]:
    """The words that are in `dictionary`, and one token after a space for each of `tokenizers`."""
    known = None if dictionary is None else set(dictionary)
    kept = [word for word in words if known is None or word in known]
    for name in tokenizers:
        kept = list(single_tokens(load_tokenizer(name), kept))
    return kept


def load_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        where = "in that folder" if Path(name).is_dir() else "on the hub or in its cache"
        raise InputError(
            f"No tokenizer {name!r} could be loaded {where}. Give a model's name or folder."
        ) from error


def encode(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """Each text's own tokens, however long it is."""
    encoded = tokenizer(list(texts), add_special_tokens=False, truncation=False, verbose=False)
    return list(encoded["input_ids"])


def single_tokens(tokenizer: Any, words: Sequence[str]) -> dict[str, int]:
    """Those of `words` that are one known token after a space, with that token."""
    # SentencePiece tokenizers add a space of their own at the start, so count after another word.
    lead, *encoded = encode(tokenizer, ["a", *(f"a {word}" for word in words)])
    return {
        word: ids[-1]
        for word, ids in zip(words, encoded, strict=True)
        if ids[:-1] == lead and ids[-1] != tokenizer.unk_token_id
    }


def token_words(tokenizer: Any) -> dict[str, int]:
    """Every token that starts a word and can stand in a word list, by its text."""
    tokens = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
    texts = tokenizer.batch_decode([[t] for t in tokens], clean_up_tokenization_spaces=False)
    # U+FFFD is what part of a character decodes to.
    words = {normalize_item(text) for text in texts if "\ufffd" not in text}
    return single_tokens(tokenizer, sorted(word for word in words if word and word.isprintable()))
