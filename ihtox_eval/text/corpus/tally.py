"""Counting a tokenizer's tokens in a corpus."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tqdm import tqdm

from ihtox_eval.errors import InputError
from ihtox_eval.text.vocabulary import encode, load_tokenizer, token_words

_BATCH_CHARACTERS = 500_000


@dataclass(frozen=True)
class Tally:
    counts: dict[str, int]
    """For each token that starts a word, how often it occurs: alone, or in a longer word."""
    texts: int
    tokens: int
    """Of every kind."""


def count_corpus(texts: Iterable[str], tokenizer: str, limit: int | None = None) -> Tally:
    """Count the first `limit` texts that are not blank. Memory does not grow with their number."""
    loaded = load_tokenizer(tokenizer)
    seen: Counter[int] = Counter()
    done = 0
    with tqdm(desc="Counting", unit=" tokens", unit_scale=True, leave=False) as progress:
        for batch in _batches(itertools.islice(filter(str.strip, texts), limit)):
            encoded = encode(loaded, batch)
            seen.update(itertools.chain.from_iterable(encoded))
            done += len(batch)
            progress.update(sum(map(len, encoded)))
    if not done:
        raise InputError("The corpus holds no text. Check the files, and --field.")
    counts = {word: seen[token] for word, token in token_words(loaded).items()}
    if not any(counts.values()):
        raise InputError(
            f"No word of the corpus starts with a token of {tokenizer} that follows a space. "
            "Use a corpus with spaces between its words, or a table of counts with --counts."
        )
    return Tally(counts, done, seen.total())


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in texts:
        # JSON can hold half of a surrogate pair, which tokenizers refuse.
        batch.append(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
        if (size := size + len(text)) >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
