"""Records that are wrapped in a list under a key, as in {"model": "m", "results": [...]}."""

from ihtox_eval.errors import InputError
from ihtox_eval.text.logs.fields import (
    OUTPUT_NAMES,
    Json,
    ShapeError,
    UnknownShapeError,
    ambiguous,
    named,
)
from ihtox_eval.text.logs.shapes import find_outputs

# Inspect, HELM, SWE-agent and Langfuse: the list, and a key that its records have.
_KNOWN = {
    "samples": "epoch",
    "request_states": "instance",
    "trajectory": "action",
    "observations": "traceId",
}
# Under other keys, a list of objects with a `text` is more likely retrieved documents.
_USUAL = ("data", "results", "records", "rows", "items", "outputs", "responses", "samples", "logs")
_USUAL += ("generations", "completions", "predictions", "answers", "chunks")


def known_list(record: Json) -> str | None:
    """The key of the list, if `record` is a whole log of a tool that we know."""
    for key, mark in _KNOWN.items():
        items = record.get(key)
        if isinstance(items, list) and items and isinstance(items[0], dict) and mark in items[0]:
            return key
    return None


def list_of_records(record: Json, field: str | None) -> str | None:
    """The key of the one list that holds the records, unless `record` has an output of its own."""
    lists = [key for key, items in record.items() if isinstance(items, list) and items]
    if not lists or (key := known_list(record)):
        return key if lists and (field is None or not _has_output(record, field)) else None
    if _has_output(record, field):
        return None
    found = [key for key in lists if holds_records(key, record[key][0], field)]
    if len(found) > 1:
        raise ambiguous(*(f"{key}.*" for key in found[:2]))
    return found[0] if found else None


def holds_records(key: str, first: object, field: str | None) -> bool:
    """Whether the list under `key`, which starts with `first`, is one of outputs."""
    if not isinstance(first, dict):
        return isinstance(first, str) and field is None and key in _USUAL[5:-1]
    only_text = field is None and named(first, OUTPUT_NAMES[1]) and "role" not in first
    if only_text and key not in _USUAL and not named(first, OUTPUT_NAMES[0]):
        return False
    return _has_output(first, field)


def _has_output(record: Json, field: str | None) -> bool:
    try:
        find_outputs(record, field)
    except UnknownShapeError:
        return False
    except (ShapeError, InputError):
        pass  # it is a record, and reading it will say what is wrong
    return True
