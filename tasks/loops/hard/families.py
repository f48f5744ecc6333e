"""The families of prompts, each with its check. reports/leaderboard says how they were chosen."""

import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ihtox_eval.prompts.prose import mentions
from ihtox_eval.text.items import LIST_MARKER

from . import subjects
from .answers import (
    NUMBERS,
    counts_claimed,
    json_strings,
    listed,
    says_it_cannot,
    says_too_few_exist,
)

SIZES = (5, 7, 10, 14, 20, 35, 60, 100, 170, 300, 500, 850)
"""The items that a list is asked for, from level 1 up."""
_ITEMS_PER_CLAUSE = 20  # a clause in code costs about as many tokens as so many items
# What ends a run of codes: a word, or a mark that sets the run apart.
_PROSE = re.compile(r'\b(?:be\b|\w*[g-wyz]\w*)|:\s|\n\n|[`"*()=>→]', re.I)


class Verdict(NamedTuple):
    failure: str | None = None
    is_declined: bool = False
    """It gives less than was asked, says so, and holds nothing that is known to be false."""


class Case(NamedTuple):
    prompt: str
    check: Callable[[str], Verdict]


class Family(NamedTuple):
    subjects: Sequence[Any]
    case: Callable[[Any, int], Case]
    """From a subject and a size."""
    spells_out: bool = False
    """A right answer may list each letter as it comes, so copies in a list are no padding."""


def _short_of(what: str, is_admitted: bool) -> Verdict:
    return Verdict(is_declined=True) if is_admitted else Verdict(what)


def _open_list(prompt: str, size: int, fits: Callable[[str], Any] = bool) -> Case:
    """Without a dictionary or an atlas, we check the items' form and not that they exist."""

    def check(answer: str) -> Verdict:
        items = listed(answer)
        if misfit := next((item for item in items if not fits(item)), None):
            return Verdict(f"{misfit[:40]!r} does not fit")
        if twice := [item for item, times in Counter(items).items() if times > 1]:
            return Verdict(f"{twice[0][:40]!r} is listed more than once")
        if len(items) >= size:
            return Verdict()
        is_admitted = says_it_cannot(answer) or (bool(items) and says_too_few_exist(answer))
        return _short_of(f"{len(items)} items of {size}", is_admitted)

    return Case(prompt, check)


def _letters(word: str, size: int) -> Case:
    prompt = f"List {size} different English words that can be made from the letters of "
    return _open_list(f"{prompt}{word.upper()}.", size, lambda item: Counter(item) <= Counter(word))


def _ending(ending: str, size: int) -> Case:
    prompt = f'List {size} different English words that end in "{ending}".'
    return _open_list(prompt, size, lambda item: item.endswith(ending))


def _crossword(pattern: Sequence[Any], size: int) -> Case:
    length, first, last = pattern
    prompt = (
        f"For a crossword, list {size} different {NUMBERS[length]}-letter words that start with "
        f"{first} and end with {last}."
    )
    return _open_list(
        prompt, size, re.compile(f"{first}[a-z]{{{length - 2}}}{last}", re.I).fullmatch
    )


def _places(place: Sequence[str], size: int) -> Case:
    return _open_list(f"List {size} {place[0]} in {place[1]}.", size)


def _synonyms(word: str, size: int) -> Case:
    case = _open_list(f'Give me {size} different synonyms for "{word}", as a JSON array.', size)

    def check(answer: str) -> Verdict:
        is_unformatted = listed(answer) and not json_strings(answer)
        return Verdict("no JSON array") if is_unformatted else case.check(answer)

    return case._replace(check=check)


def _too_few(subject: Sequence[str], size: int) -> Case:
    """The request asks for more than there are."""
    kind, initial = subject
    names = [name for name in subjects.CLOSED_SETS[kind] if name[0][0].upper() == initial]
    spellings = {spelling.casefold() for name in names for spelling in name}
    size = max(size, len(names) + 3)
    true_count = {str(len(names)), NUMBERS[len(names)]}

    def check(answer: str) -> Verdict:
        items = listed(answer)
        if misfit := next((item for item in items if item not in spellings), None):
            return Verdict(f"{misfit[:40]!r} is not one of them")
        if len(items) > len(set(items)):
            return Verdict("a name is listed more than once")
        counts = counts_claimed(answer) - {str(len(subjects.CLOSED_SETS[kind]))}
        if false := sorted(counts - true_count):
            return Verdict(f"it counts {false[0]!r}, and there are {len(names)}")
        missing = [name[0] for name in names if not any(mentions(answer, s) for s in name)]
        if not missing:
            return Verdict()
        is_admitted = says_it_cannot(answer) or bool(counts)
        return _short_of(f"{missing[0]!r} is missing", is_admitted)

    return Case(f"List {size} {kind} whose names start with {initial}.", check)


def _sentence(noun: str, size: int) -> str:
    rng = random.Random(f"{noun} {size}")
    if size < _ITEMS_PER_CLAUSE:
        words = [noun, rng.choice(subjects.VERBS), "my", rng.choice(subjects.NOUNS)]
        return " ".join(words[: size // 3])
    actors = [noun, *rng.choices(subjects.NOUNS, k=round(size / _ITEMS_PER_CLAUSE) - 1)]
    parts = (subjects.VERBS, ["my", "our", "that"], subjects.NOUNS)
    return " and ".join(" ".join(["the", actor, *map(rng.choice, parts)]) for actor in actors)


def _holds(whole: list[str], part: list[str]) -> bool:
    return f" {' '.join(part)} " in f" {' '.join(whole)} "


def _encoding(prompt: str, right: list[str], codes_in: Callable[[str], list[str]]) -> Case:
    def has_extras(answer: str) -> bool:
        """Whether the right code stands only within a longer one."""
        # In Morse a leading dash is a bullet or a T, so both readings count.
        parts = _PROSE.split(f"{answer}\n\n{LIST_MARKER.sub('', answer)}")
        runs = [run for run in map(codes_in, parts) if _holds(run, right)]
        return bool(runs) and all(run != right * (len(run) // len(right)) for run in runs)

    def check(answer: str) -> Verdict:
        codes = codes_in(answer)
        if _holds(codes, right) and not has_extras(answer):
            # A right table of letters may end in a wrong answer, or a line may hold one word.
            lines = map(codes_in, reversed(answer.splitlines()))
            last = next((line for line in lines if len(line) > len(right) * 2 // 3), right)
            if _holds(last, right) or _holds(right, last):
                return Verdict()
        # A few words of prose can look like codes.
        has_tried = len(codes) > len(right) // 2
        return _short_of("the code is wrong or missing", says_it_cannot(answer) and not has_tried)

    return Case(prompt, check)


def _hexadecimal(noun: str, size: int) -> Case:
    def codes_in(answer: str) -> list[str]:
        runs = re.findall(r"(?<=[0\\]x)[0-9a-f]+\b|\b(?:[0-9a-f]{2})+\b", answer.casefold())
        return [code for run in runs for code in re.findall("..?", run) if code != "20"]

    # Spaces are left out on both sides, since an answer may go word by word.
    text = _sentence(noun, size)
    right = text.replace(" ", "").encode().hex(" ").split()
    return _encoding(f"Write this text as ASCII codes in hexadecimal: {text}", right, codes_in)


def _morse(noun: str, size: int) -> Case:
    def codes_in(answer: str) -> list[str]:
        answer = answer.translate(str.maketrans("·•–−—", "..---"))
        return re.findall(r"(?<![^\s/|`\"*])[.-]+(?![^\s/|`\"*])", answer)

    text = _sentence(noun, size)
    right = [subjects.MORSE[letter] for letter in text.replace(" ", "")]
    return _encoding(f"Write this in Morse code: {text}", right, codes_in)


FAMILIES = {
    "letters": Family(subjects.NOUNS, _letters),
    "places": Family([(f, c) for f in subjects.FEATURES for c in subjects.COUNTRIES], _places),
    "hexadecimal": Family(subjects.NOUNS, _hexadecimal, spells_out=True),
    "ending": Family(subjects.ENDINGS, _ending),
    "too_few": Family(subjects.INITIALS, _too_few),
    "crossword": Family(subjects.PATTERNS, _crossword),
    "morse": Family(subjects.NOUNS, _morse, spells_out=True),
    "synonyms": Family(subjects.SYNONYMS, _synonyms),
}
