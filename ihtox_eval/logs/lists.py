"""Records that are wrapped in a list under a key, as in {"model": "m", "results": [...]}."""

from typing import NamedTuple

from ihtox_eval.logs.exports import export_of
from ihtox_eval.logs.fields import VAGUE_NAMES, AmbiguousError, UnknownShapeError
from ihtox_eval.logs.shapes import find_outputs
from ihtox_eval.wire.values import Json, ShapeError

# Inspect, HELM, SWE-agent and Langfuse: the list, and a key that its records have.
_KNOWN = {
    "samples": "epoch",
    "request_states": "instance",
    "trajectory": "action",
    "observations": "traceId",
}
_OF_OUTPUTS = ("outputs", "responses", "samples", "generations", "completions", "predictions")
# Under other keys, objects with a `text` or an `output` are more likely documents or examples.
_USUAL = (*_OF_OUTPUTS, "data", "results", "records", "rows", "items", "logs", "answers", "chunks")


def known_list(record: Json) -> str | None:
    """The key of the list, if `record` is a whole log of a tool that we know."""
    for key, mark in _KNOWN.items():
        items = record.get(key)
        if isinstance(items, list) and items and isinstance(items[0], dict) and mark in items[0]:
            return key
    return None


class RecordLists(NamedTuple):
    """Tells a list of records from a record's own lists, given the user's --field."""

    field: str | None

    def key_in(self, record: Json) -> str | None:
        """The key of the one list of records, unless `record` has an output of its own."""
        lists = [key for key, items in record.items() if isinstance(items, list) and items]
        if not lists or (self.field is None and (key := known_list(record))):
            return key if lists else None
        if self._output_field(record):
            return None
        found = [key for key in lists if self.holds_records(key, record[key][0])]
        if len(found) > 1:
            raise AmbiguousError(*(f"{key}.*" for key in found[:2]))
        return found[0] if found else None

    def is_known(self, record: Json) -> bool:
        return known_list(record) is not None

    def holds_records(self, key: str, first: object) -> bool:
        """Whether the list under `key`, which starts with `first`, is one of outputs."""
        if not isinstance(first, dict):
            return isinstance(first, str) and self.field is None and key in _OF_OUTPUTS
        name = self._output_field(first)
        is_vague = str(name).casefold() in VAGUE_NAMES and "role" not in first
        return name is not None and (key in _USUAL or self.field is not None or not is_vague)

    def _output_field(self, record: Json) -> str | None:
        if self.field is None and (export := export_of(record)):
            return export.field
        try:
            return find_outputs(record, self.field).field
        except UnknownShapeError:
            return None
        except (ShapeError, AmbiguousError):
            return "?"  # it is a record, and reading it will say what is wrong
