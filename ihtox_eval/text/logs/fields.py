"""Finding values in a record: by a path with wildcards, or by the names that logs usually use."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from ihtox_eval.errors import InputError

Json = dict[str, Any]

# Beside a name of the first kind, one of the second more often holds the prompt or the reference.
OUTPUT_NAMES = (
    ("response", "output", "completion", "generation", "generated_text", "prediction", "reply"),
    ("text", "content", "answer"),
)


class ShapeError(ValueError):
    """A record that does not hold text where its shape says it should."""


class UnknownShapeError(ShapeError):
    """A record of no known shape, so perhaps not from a log of outputs at all."""


def output_name(names: Iterable[str]) -> str | None:
    """The one among a record's fields or a table's columns that is usually a model's output."""
    names = list(names)
    first, second = (named(names, usual) for usual in OUTPUT_NAMES)
    found = first or second
    # `Output` beside `answer`: a data set's own column, and the one that a script added to it.
    if len(first) == 1 and not first[0].islower():
        found = first + [name for name in second if name == "answer"]
    if len(found) > 1:
        raise ambiguous(*found[:2])
    return found[0] if found else None


def ambiguous(one: str, other: str) -> InputError:
    """The request to choose between two fields."""
    return InputError(f"{one!r} and {other!r} could both be the output. Choose one with --field.")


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


def first_of(record: Json, paths: Iterable[str]) -> Any:
    """The value at the first of `paths` that holds one."""
    for path in paths:
        if "." not in path:
            value = record.get(path)
        else:
            value = record
            for step in steps_of(path):
                if not isinstance(value, dict) or (value := value.get(step)) is None:
                    value = None
                    break
        if value is not None and value != "":
            return value
    return None


def follow(record: object, field: str) -> list[tuple[Json, object]]:
    """Each value at `field`, after the innermost object that holds it."""
    if isinstance(record, dict) and field in record:
        return [(record, record[field])]
    found: list[tuple[Json, object]] = [({}, record)]
    for step in steps_of(field):
        inner = [
            (value if isinstance(value, dict) else holder, child)
            for holder, value in found
            for child in _children(value, step)
        ]
        if not inner:
            # A failed request has a null or an empty list where the others have more.
            if any(value is None or value == [] for _, value in found):
                return [(found[0][0], None)]
            keys = field_list(found[0][1]) if isinstance(found[0][1], dict) else ""
            raise UnknownShapeError(f"no field {field!r}" + (keys and f" (there are {keys})"))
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
