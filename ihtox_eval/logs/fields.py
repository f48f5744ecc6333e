"""Finding values in a record: by a path with wildcards, or by the names that logs usually use."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache

from ihtox_eval.errors import InputError
from ihtox_eval.wire.values import Json, ShapeError

# Beside a name of the first group, one of the second more often holds the prompt or the reference.
OUTPUT_NAMES = (
    ("response", "output", "completion", "generation", "generated_text", "prediction", "reply"),
    ("text", "content", "answer"),
)

# A data set's own columns have these names too, such as the right `answer` to a question.
VAGUE_NAMES = ("output", *OUTPUT_NAMES[1])
_ADDED_NAME = re.compile(
    r"(model|llm|ai|assistant|bot|gpt|gen|generated|pred|predicted|raw)[ _-]?"
    r"(output|response|answer|completion|generation|prediction|reply|text|solution)s?"
    r"|pred|predict|generated|(output|response|completion|generation|prediction)s",
    re.IGNORECASE,
)

Holders = tuple[Json, ...]
"""The objects around a value, the innermost first."""


class AmbiguousError(InputError):
    """Two fields could be the output, so no record of the file can be trusted."""

    def __init__(self, one: str, other: str) -> None:
        super().__init__(
            f"{one!r} and {other!r} could both be the output. Choose one with --field."
        )


class UnknownShapeError(ShapeError):
    """A record of no known shape, so perhaps not from a log of outputs at all."""


def output_name(names: Iterable[str]) -> str | None:
    """The one among a record's fields or a table's columns that is usually a model's output."""
    names = list(names)
    first, second = (named(names, usual) for usual in OUTPUT_NAMES)
    found = first or second
    # Spelt another way than `Output`, `answer` may be the column that a script added.
    answers = named(second, ("answer",)) if first else []
    found = found + [name for name in answers if name.islower() != first[0].islower()]
    if named(found, VAGUE_NAMES):
        found += filter(_ADDED_NAME.fullmatch, names)
    if named(found, ("answer",)):
        found += named(names, ("result", "attempt", "actual", "actual_output", "candidate"))
    if len(found) > 1:
        raise AmbiguousError(*found[:2])
    return found[0] if found else None


def named(names: Iterable[str], usual: tuple[str, ...]) -> list[str]:
    """Those of `names` that are among the `usual` ones, in any letter case."""
    return [name for name in names if name.strip().casefold() in usual]


def plain_name(name: str) -> str:
    """A column's name as a JSON log would spell it: "Finish Reason" is finish_reason."""
    return "_".join(name.casefold().split())


@cache
def steps_of(field: str) -> tuple[str, ...]:
    """The steps of a path. `a[*].b` and `a[].b` are `a.*.b`."""
    dotted = field.replace("[]", ".*").replace("[", ".").replace("]", "")
    return tuple(dotted.removeprefix("$.").removeprefix(".").split("."))


def follow(record: object, field: str) -> list[tuple[Holders, object]]:
    """Each value at `field`. It is None for a list's item that lacks it, as a failed one does."""
    if isinstance(record, dict) and field in record:
        return [((record,), record[field])]
    found: list[tuple[Holders, object]] = [((), record)]
    in_list = False
    for step in steps_of(field):
        inner = []
        for holders, value in found:
            holders = (value, *holders) if isinstance(value, dict) else holders
            children = list(_children(value, step))
            if not children and (in_list or value is None or value == []):
                children = [None]
            inner += [(holders, child) for child in children]
        if not inner:
            keys = field_list(found[0][1]) if isinstance(found[0][1], dict) else ""
            raise UnknownShapeError(f"no field {field!r}" + (keys and f" (there are {keys})"))
        in_list |= step == "*" and any(isinstance(value, list) for _, value in found)
        found = inner
    return found


def _children(value: object, step: str) -> Iterator[object]:
    if isinstance(value, dict):
        if step in value:
            yield value[step]
        elif "*" in step:
            yield from (child for key, child in value.items() if fnmatchcase(key, step))
    elif isinstance(value, list):
        if step == "*":
            yield from value
        elif step.removeprefix("-").isdecimal() and -len(value) <= int(step) < len(value):
            yield value[int(step)]


def field_list(record: Json) -> str:
    """A record's first fields, for a message."""
    return ", ".join(repr(key[:30]) for key in list(record)[:12])


def texts_at(record: object, field: str) -> list[str]:
    """The strings at `field`, which may hold lists of them, or null."""
    return [text for _, value in follow(record, field) for text in _texts(value, field)]


def _texts(value: object, name: str, depth: int = 2) -> list[str]:
    if value is None or isinstance(value, str):
        return [] if value is None else [value]
    if isinstance(value, list) and depth:
        return [text for item in value for text in _texts(item, name, depth - 1)]
    raise not_text(name)


def not_text(name: str) -> ShapeError:
    """The complaint about a field that holds a number or the like."""
    return ShapeError(f"{name!r} does not hold text; name a field that does with --field")
