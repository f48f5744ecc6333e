"""Finding stretches that mostly repeat earlier text, whatever their case and punctuation."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ihtox_eval.text.skeleton import Indices, skeletons, spread

PHRASE = 20
"""A character is repeated if it lies in this many characters of the skeleton seen before."""
NOVELTY_COST = 3
"""A repeated character scores 1 and a new one costs this, so a stretch is over 75% repeated."""
MAX_DROP = 120
"""A stretch ends at its best score, once the score falls this far below it."""

_POSITION_BITS = 16
_BLOCK = 1 << _POSITION_BITS
_POSITIONS = np.arange(_BLOCK, dtype=np.uint64)
_HASH_FACTORS = np.frombuffer(hashlib.shake_128(b"phrase").digest(8 * 5), dtype="<u8") | 1
_TEXT_SALT = np.uint32(0x9E3779B1)


class NearRepeat(NamedTuple):
    """text[again:end] mostly repeats earlier text, typically from `period` characters back."""

    start: int
    again: int
    end: int
    period: int


def near_repeats(texts: Sequence[str], min_score: int, window: int) -> list[list[NearRepeat]]:
    """For each text, every stretch whose score reaches `min_score`, in order."""
    found: list[list[NearRepeat]] = [[] for _ in texts]
    words = skeletons(texts)
    distances = recurrence_distances(words.characters, words.text_offsets, window)
    if not (stretches := repeated_stretches(distances, words.text_offsets, min_score)):
        return found
    begins, ends = (np.array(edges) for edges in zip(*stretches, strict=True))
    distance = _medians(distances, begins, ends - PHRASE + 1)
    # Back from the skeleton to the text, by whole words. Only the last may be unfinished.
    owners = words.text_offsets.searchsorted(begins, "right") - 1
    origins = np.maximum(begins - distance, words.text_offsets[owners])
    first, again, after = (words.offsets.searchsorted(at) for at in (origins, begins, ends))
    kept = again < after
    first, again, after, ends, distance, owners = (
        values[kept] for values in (first, again, after, ends, distance, owners)
    )
    stops = words.ends[after - 1] - np.maximum(words.offsets[after] - 1 - ends, 0)
    periods = np.rint(distance * (stops - words.starts[first]) / (ends - words.offsets[first]))
    places = np.array([words.starts[first], words.starts[again], stops]) - words.text_starts[owners]
    columns = *places.tolist(), np.maximum(periods, 1).astype(int).tolist()
    for owner, repeat in zip(owners.tolist(), map(NearRepeat, *columns), strict=True):
        found[owner].append(repeat)
    return found


def recurrence_distances(
    characters: NDArray[np.uint32], text_offsets: Indices, window: int
) -> NDArray[np.uint16]:
    """For each phrase, how far back it last occurred in its text; 0 if not within `window`.

    Phrases are compared by a fixed 48-bit hash, and sorted in overlapping blocks of bounded size.
    """
    distances = np.zeros(len(characters), dtype=np.uint16)
    # With its own number added to each text, no phrase matches one of another text.
    lengths, block = np.diff(text_offsets), 0
    characters = characters + np.repeat(
        np.arange(len(lengths), dtype=np.uint32) * _TEXT_SALT, lengths
    )
    while block + PHRASE <= len(characters):
        own_start = int(text_offsets[text_offsets.searchsorted(block, "right") - 1])
        start = max(block - window, own_start)
        keys = _phrase_hashes(characters[start : start + _BLOCK + PHRASE - 1])
        # With its position in the low bits, a phrase sorts right after its last occurrence.
        keys &= ~np.uint64(_BLOCK - 1)
        keys |= _POSITIONS[: len(keys)]
        keys.sort()
        gaps = keys[1:] - keys[:-1]
        again = (gaps <= window).nonzero()[0]
        found = np.zeros(len(keys), dtype=np.uint16)
        found[keys[1:].view(np.int64).take(again) & (_BLOCK - 1)] = gaps.take(again)
        distances[block : start + len(keys)] = found[block - start :]
        block = start + len(keys)
    # The space after a text's last word is no part of it.
    late = np.minimum(lengths, PHRASE)
    distances[spread(text_offsets[1:] - late, late)] = 0
    return distances


def repeated_stretches(
    distances: NDArray[np.uint16], text_offsets: Indices, min_score: int
) -> list[tuple[int, int]]:
    """The best-scoring stretches of the skeletons."""
    is_repeated = np.concatenate(([False], distances > 0, [False]))
    edges = (is_repeated[1:] != is_repeated[:-1]).nonzero()[0]
    begins, ends = edges[::2], edges[1::2] + PHRASE - 1
    if not len(begins):
        return []
    # Overlapping phrases make up a span, and no stretch reaches from one cluster to the next.
    is_apart = begins[1:] > ends[:-1]
    begins, ends = begins[np.append(True, is_apart)], ends[np.append(is_apart, True)]
    owners = text_offsets.searchsorted(begins, "right")
    is_far = (NOVELTY_COST * (begins[1:] - ends[:-1]) > MAX_DROP) | (owners[1:] > owners[:-1])
    clusters = np.concatenate(([True], is_far, [True])).nonzero()[0]
    large = (np.add.reduceat(ends - begins, clusters[:-1]) >= min_score).nonzero()[0]
    return [
        stretch
        for a, b in zip(clusters[large].tolist(), clusters[large + 1].tolist(), strict=True)
        for stretch in _best_stretches(begins[a:b].tolist(), ends[a:b].tolist(), min_score)
    ]


def _best_stretches(
    begins: list[int], ends: list[int], min_score: int
) -> Iterator[tuple[int, int]]:
    """Of some repeated spans, by the X-drop rule of sequence alignment."""
    start = covered = best_end = score = best = 0
    for begin, end in zip(begins, ends, strict=True):
        score -= NOVELTY_COST * (begin - covered)
        if score <= 0 or best - score > MAX_DROP:
            if best >= min_score:
                yield start, best_end
            start, score, best = begin, 0, 0
        score, covered = score + end - begin, end
        if score > best:
            best, best_end = score, end
    if best >= min_score:
        yield start, best_end


def _medians(distances: NDArray[np.uint16], begins: Indices, ends: Indices) -> Indices:
    """For each range, the lower median of the distances that are not 0."""
    medians = []
    for begin, end in zip(begins.tolist(), ends.tolist(), strict=True):
        inside = distances[begin:end].astype(np.int32)
        inside.sort()
        medians.append(inside[-(np.count_nonzero(inside) // 2) - 1])
    return np.array(medians, dtype=np.int64)


def _phrase_hashes(characters: NDArray[np.uint32]) -> NDArray[np.uint64]:
    """Each step joins two hashes, so that they cover 2, 4, 8, 16 and at last 20 characters."""
    pairs = np.ndarray(len(characters) - 1, np.uint64, characters, strides=characters.strides)
    hashes = pairs * _HASH_FACTORS[0]
    fours = _joined(hashes, hashes[2:], _HASH_FACTORS[1])
    hashes = _joined(fours, fours[4:], _HASH_FACTORS[2])
    hashes = _joined(hashes, hashes[8:], _HASH_FACTORS[3])
    return _joined(hashes, fours[16:], _HASH_FACTORS[4])


def _joined(
    first: NDArray[np.uint64], second: NDArray[np.uint64], factor: int
) -> NDArray[np.uint64]:
    joined = first[: len(second)] * factor
    joined += second
    return joined
