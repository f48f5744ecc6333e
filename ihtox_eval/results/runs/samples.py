"""A task's logged samples as one compact record a document. Texts stay on disk."""

import hashlib
import json
import math
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ihtox_eval.errors import InputError
from ihtox_eval.logs.lm_eval_samples import Row, arguments, read_rows, reply_of

_SAMPLED = {"cluster", "sample"}


@dataclass(frozen=True, slots=True)
class Document:
    """One document of one task, with its values under every filter."""

    task: str
    key: str
    """The document's hash, numbered when the task holds it more than once. Runs pair on this."""
    doc_id: int | str
    row: int
    """The position of its first row in the samples file."""
    request: int
    """A digest of the prompts and the target; it holds within this process only."""
    item: str | None
    """What a repetition document asks to repeat. Documents that share it are not independent."""
    requested: int | None
    values: dict[str, Any]
    """By metric key, such as "acc,none"."""
    settings: str = "{}"
    """The generation settings of its request, as JSON."""
    has_response: bool = True
    """False where the texts were taken out, so that a run can be published."""
    hashed_request: int = 0
    """A digest of lm-eval's own hashes of the prompt and the target, which need no texts."""
    is_empty: bool = False
    """Whether it got a generated answer of nothing but white space."""
    cluster: str | None = None
    """Shared by the replies to one prompt, which are not independent either."""
    answer: int = 0
    """A digest of the answer's text and tool calls; it holds within this process only."""
    is_repaired: bool = False
    """Whether the guard, a retry or stopping early acted on the answer."""
    place: str = ""
    """For a user's own prompt: its id and its line in their file."""

    def asks_as(self, other: "Document") -> bool:
        if self.has_response and other.has_response:
            return self.request == other.request
        return self.hashed_request == other.hashed_request

    def has(self, key: str) -> bool:
        """Whether the metric scored this document: `nanmean` passes over a NaN."""
        value = self.values.get(key)
        return value is not None and not (isinstance(value, float) and math.isnan(value))


def read_documents(path: Path, task: str, metric_keys: Collection[str]) -> list[Document]:
    """The documents of a samples file, in key order, so that row order changes no result."""
    by_filter: dict[str, list[tuple[str, str]]] = {}
    for key in metric_keys:
        metric, _, under = key.partition(",")
        by_filter.setdefault(under, []).append((metric, key))
    filters = list(by_filter)
    found: dict[int | str, Document] = {}
    seen: dict[int | str, tuple[str, ...]] = {}
    copies: Counter[str] = Counter()
    for position, (line, row) in enumerate(read_rows(path)):
        doc_id = row["doc_id"] if isinstance(row["doc_id"], int) else str(row["doc_id"])
        earlier = seen.get(doc_id, ())
        filter_name = _filter_of(row, filters, len(earlier))
        if filter_name is None or filter_name in earlier:
            raise InputError(
                f"{path}, line {line}: document {doc_id!r} is logged twice. "
                "Keep the samples of one run in a file."
            )
        seen[doc_id] = (*earlier, filter_name)
        if not earlier:
            found[doc_id] = _document(row, task, doc_id, position, copies)
        for metric, key in by_filter.get(filter_name, ()):
            if metric in row:
                found[doc_id].values[key] = row[metric]
    _require_every_filter(path, seen, filters)
    return sorted(found.values(), key=lambda document: document.key)


def task_hash(path: Path) -> str:
    """What lm-eval records under `task_hashes` for these samples."""
    fields = ("doc_hash", "prompt_hash", "target_hash")
    return _hash("".join(str(row.get(field)) for _, row in read_rows(path) for field in fields))


def _filter_of(row: Row, filters: Sequence[str], occurrence: int) -> str | None:
    if "filter" in row:
        return str(row["filter"])
    # Older releases do not name the filter, but log each in turn, in the order of the results.
    return filters[occurrence] if occurrence < len(filters) else None


def _require_every_filter(
    path: Path, seen: dict[int | str, tuple[str, ...]], filters: Sequence[str]
) -> None:
    for doc_id, logged in seen.items():
        if missing := [name for name in filters if name not in logged]:
            raise InputError(
                f"{path} has no row for document {doc_id!r} under the filter {missing[0]!r}: "
                "it is cut off or edited. Copy the file again, or repeat the run."
            )


def _document(
    row: Row, task: str, doc_id: int | str, position: int, copies: Counter[str]
) -> Document:
    doc = row.get("doc")
    doc_hash = str(row.get("doc_hash") or _hash(json.dumps(doc, indent=2, ensure_ascii=False)))
    copies[doc_hash] += 1
    item = requested = None
    if isinstance(doc, dict) and isinstance(doc.get("item"), str) and isinstance(doc.get("n"), int):
        item, requested = doc["item"], doc["n"]
    key = f"{doc_hash}#{copies[doc_hash]}"
    whole, hashed = _request_digests(row)
    settings = _settings(row)
    said = reply_of(row).text, str(row.get("tool_calls", ""))
    is_empty = settings != "{}" and not ("".join(said).strip() or row.get("error"))
    cluster = str(doc["cluster"]) if isinstance(doc, dict) and doc.keys() >= _SAMPLED else None
    is_repaired = bool(row.get("repairs"))
    logged = settings, "resps" in row, hashed, is_empty, cluster, hash(said), is_repaired
    return Document(task, key, doc_id, position, whole, item, requested, {}, *logged, _place(row))


def _place(row: Row) -> str:
    line = row.get("prompt_line") and f"line {row['prompt_line']}"
    return ", ".join(str(part) for part in (row.get("prompt_id"), line) if part)


def _settings(row: Row) -> str:
    given = (request[1] for request in arguments(row) if len(request) > 1)
    settings = next((value for value in given if isinstance(value, dict)), None)
    return sys.intern(json.dumps(settings)) if settings else "{}"


def _request_digests(row: Row) -> tuple[int, int]:
    # lm-eval's prompt_hash leaves out the answer choices, so every text of the requests counts.
    texts = [text for request in arguments(row) for text in request if isinstance(text, str)]
    prompt = row.get("prompt_hash") or _hash(texts[0] if texts else "")
    target = row.get("target_hash") or _hash(str(row.get("target")))
    return hash((str(prompt), str(target), *texts)), hash((str(prompt), str(target)))


def _hash(text: str) -> str:
    """As lm-eval hashes from 0.4.3 on, so that older runs pair with newer ones."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()
