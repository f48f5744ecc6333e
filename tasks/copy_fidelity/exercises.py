"""Seeded exercises whose answers must be copied from the prompt. The phrases are model-written.

In the repeating half, each answer holds a run of at least 17 words twice. Tokens do not span
words, so the answer repeats 16 or more of its own tokens for any common tokenizer.
"""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

_NAMES = "Ada Boris Clara Dmitri Elena Farid Greta Hugo Ines Jonas Kira Leon Mona Nils Olga Pavel"
_ADJECTIVES = "amber broken copper dusty frozen golden hollow narrow painted quiet rusty silver"
_NOUNS = "anchor basket candle drum engine flag hammer kettle ladder mirror rope saddle wheel"
_PLACES = "bridge cellar forest garden harbor island market meadow orchard station tower valley"
_VERBS = "borrowed carried cleaned dropped found hid lifted mended moved sold traded weighed"
_FENCED = re.compile(r"```[^\n]*\n(.*?)(?:```|\Z)", re.DOTALL)

Half = Literal["plain", "repeating"]


@dataclass(frozen=True)
class Exercise:
    kind: str
    question: str
    prefill: str  # the start of the reply, which opens a fenced block
    answer: str  # the content of that block


def _pick(rng: random.Random, words: str, count: int) -> list[str]:
    return rng.sample(words.split(), count)


def _sentences(rng: random.Random, count: int) -> list[str]:
    """Sentences of eight words that share no name, verb, adjective, noun or place."""
    columns = (_pick(rng, words, count) for words in (_NAMES, _VERBS, _ADJECTIVES, _NOUNS, _PLACES))
    return ["{} {} the {} {} near the {}.".format(*row) for row in zip(*columns, strict=True)]


def _exercise(
    kind: str, task: str, source: str, lead: str, answer: str, language: str = "text"
) -> Exercise:
    question = f"{task}\n\n```{language}\n{source}\n```"
    return Exercise(kind, question, f"{lead}\n\n```{language}", answer)


def _quotation(kind: str, passage: str) -> Exercise:
    task = "Copy this text word for word, leaving nothing out."
    return _exercise(kind, task, passage, "Here is the same text, word for word:", passage)


def _passage(rng: random.Random) -> Exercise:
    return _quotation("passage", " ".join(_sentences(rng, 5)))


def _refrain(rng: random.Random) -> Exercise:
    first, second, *chorus = _sentences(rng, 5)
    refrain = " ".join(chorus)
    return _quotation("refrain", f"{first}\n{refrain}\n{second}\n{refrain}")


def _identifier(rng: random.Random) -> Exercise:
    keys = {
        place: f"{rng.getrandbits(16):04x}-{rng.getrandbits(32):08x}"
        for place in _pick(rng, _PLACES, 5)
    }
    asked = rng.choice(list(keys))
    listing = "\n".join(f"{place}: {key}" for place, key in keys.items())
    task = f"Copy the line for {asked} from this list of keys, and no other line."
    lead = f"Here is the line for {asked}:"
    return _exercise("identifier", task, listing, lead, f"{asked}: {keys[asked]}")


def _edit(kind: str, language: str, old: str, new: str, source: str) -> Exercise:
    """`old` occurs once in `source`."""
    label = "JSON" if language == "json" else "code"
    task = f"Rewrite this {label} with one change: replace {old} with {new}."
    lead = f"Here is the same {label} with {new} instead of {old}:"
    return _exercise(kind, task, source, lead, source.replace(old, new), language)


def _record(rng: random.Random) -> Exercise:
    old, new = _pick(rng, _NAMES, 2)
    record = {
        "owner": old,
        "item": f"{_pick(rng, _ADJECTIVES, 1)[0]} {_pick(rng, _NOUNS, 1)[0]}",
        "place": _pick(rng, _PLACES, 1)[0],
        "serial": rng.randrange(10_000, 100_000),
        "weight": rng.randrange(10, 100),
    }
    return _edit("json", "json", old, new, json.dumps(record, indent=2))


def _twin_records(rng: random.Random) -> Exercise:
    old, new = _pick(rng, _NOUNS, 2)
    # The note must not hold the word that is to be replaced.
    note = " ".join([s for s in _sentences(rng, 5) if old not in s and new not in s][:3])
    record = {"item": old, "note": note, "backup_note": note}
    return _edit("json", "json", old, new, json.dumps(record, indent=2))


def _formula(rng: random.Random, names: list[str]) -> str:
    return " + ".join(f"{rng.randrange(2, 10)} * {name}" for name in names)


def _function(rng: random.Random) -> Exercise:
    old, new = (f"{place}_cost" for place in _pick(rng, _PLACES, 2))
    *arguments, total = _pick(rng, _NOUNS, 4)
    source = (
        f"def {old}({', '.join(arguments)}):\n"
        f"    {total} = {_formula(rng, arguments)}\n"
        f"    return {total} - {rng.randrange(100, 1000)}"
    )
    return _edit("code", "python", old, new, source)


def _twin_branches(rng: random.Random) -> Exercise:
    old, new = (f"{place}_cost" for place in _pick(rng, _PLACES, 2))
    arguments = _pick(rng, _NOUNS, 5)
    formula = _formula(rng, arguments)
    source = (
        f"def {old}({', '.join(arguments)}):\n"
        f"    low = {formula} - {rng.randrange(10, 100)}\n"
        f"    high = {formula} + {rng.randrange(10, 100)}\n"
        "    return low, high"
    )
    return _edit("code", "python", old, new, source)


def _table(rng: random.Random) -> Exercise:
    cells = " | ".join(_sentences(rng, 2))
    day = rng.randrange(3, 10)
    rows = [f"| {number} | {cells} |" for number in range(day - 2, day + 1)]
    lines = ["| Day | Morning | Evening |", "| --- | --- | --- |", *rows]
    unfinished = "\n".join([*lines[:-1], f"| {day} | ? | ? |"])
    task = "Continue this table: fill the last row with the same cells as the rows above."
    lead = "Here is the table with the same cells in every row:"
    return _exercise("table", task, unfinished, lead, "\n".join(lines))


_KINDS: dict[Half, list[Callable[[random.Random], Exercise]]] = {
    "plain": [_passage, _identifier, _record, _function],
    "repeating": [_refrain, _table, _twin_records, _twin_branches],
}


def exercises(half: Half, count: int, seed: int) -> list[Exercise]:
    """The kinds take turns, and a longer list starts with the shorter one."""
    kinds = _KINDS[half]
    return [kinds[i % len(kinds)](random.Random(f"{half} {seed} {i}")) for i in range(count)]


def is_exact_copy(reply: str, answer: str) -> bool:
    """Whether the reply's first fenced block, or else all of it, is the answer.

    `reply` includes the prefill. White space at the ends of the block and of lines is ignored.
    """
    block = _FENCED.search(reply)
    lines = (block[1] if block else reply).strip().split("\n")
    return "\n".join(line.rstrip() for line in lines) == answer
