"""The page's lists of prompts: for each task, a baseline's replies beside those of its variants.

A list's rows are plain JSON. The texts are compressed in blocks, which the browser unpacks only to
show or search them, so that a page with thousands of prompts opens at once.
"""

import base64
import gzip
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ihtox_eval.estimates.intervals import ROUNDING
from ihtox_eval.messages import printable
from ihtox_eval.render.columns import Column, Table
from ihtox_eval.render.display import excerpt, number, percent
from ihtox_eval.render.leaderboard import Leaderboard
from ihtox_eval.render.page import macros
from ihtox_eval.render.ranking import Row
from ihtox_eval.render.shown_reply import outcome_of, show_reply
from ihtox_eval.results.runs.entries import Entry
from ihtox_eval.results.runs.repetition import pooled_headlines
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.results.runs.transcripts import Transcript, read_transcripts
from ihtox_eval.results.stats.measures import Measure

BLOCK = 50
MOST_OF_A_BENCHMARK = 200
_TOPIC = 160
Key = tuple[str, str]  # a document's task and key


class PromptList(NamedTuple):
    contents: dict[str, Any]
    """Its title, its sides and its rows, as assets/prompts.js reads them."""
    blocks: list[str]
    """Each is the HTML of `BLOCK` prompts: a JSON array, gzipped, in base64."""


@dataclass(frozen=True)
class _Side:
    """One run's replies to a task."""

    row: Row
    name: str
    entry: Entry

    @cached_property
    def documents(self) -> dict[Key, Document]:
        """In the order of the task's prompts."""
        every = [d for task in self.entry.tasks for d in task.documents or () if d.has_response]
        return {(d.task, d.key): d for d in sorted(every, key=lambda d: (d.task, d.row))}

    @cached_property
    def measure(self) -> Measure | None:
        metric = self.entry.metric("usable") or self.entry.primary
        return Measure.of(self.entry, metric) if metric else None

    @cached_property
    def scores(self) -> dict[Key, float]:
        if not (self.measure and (series := self.measure.series)):
            return {}
        found = {(d.task, d.key): series.score(i) for i, d in enumerate(series.documents)}
        return {key: score for key, score in found.items() if not math.isnan(score)}

    def merit(self, key: Key) -> float | None:
        """A document's score, with the sign that makes more better."""
        if not (self.measure and key in self.scores):
            return None
        return self.scores[key] * (1 if self.measure.metric.higher_is_better else -1)

    def label(self, key: Key) -> str:
        if outcome := outcome_of(self.documents[key]):
            return outcome
        if not (self.measure and key in self.scores):
            return "no score"
        metric, score = self.measure.metric, self.scores[key]
        quantity = Column(Table.MAIN, "", metric.label, None).quantity
        if metric.is_share and score in (0, 1):
            return f"{quantity}: {'yes' if score else 'no'}"
        return f"{quantity}: {percent(score) if metric.is_share else number(score)}"


def prompt_lists(board: Leaderboard, most: int | None) -> list[PromptList]:
    """Without `most`, a loop task's list is whole, and a benchmark's has its worst prompts."""
    lists = []
    for title, sides in _comparisons(board):
        usual = None if sides[0].entry.name.startswith("loops_") else MOST_OF_A_BENCHMARK
        lists.append(_prompt_list(title, sides, most or usual))
    return lists


def _comparisons(board: Leaderboard) -> Iterator[tuple[str, list[_Side]]]:
    families = [answer.rows for answer in board.summary.answers]
    groups = [(rows[0].build, {row: row.variant for row in rows}) for rows in families]
    builds = {r: r.build for r in board.rows if any(c.is_build for c in r.cells.values())}
    if board.reference and builds:
        first = {row: row.build for row in board.rows if row.run is board.reference}
        groups.insert(0, (f"builds against {board.reference.model}", first | builds))
    entries = {row: {e.name: e for e in pooled_headlines(row.run)} for row in board.rows}
    for task, title in {column.task: column.title for column in board.columns}.items():
        for name, rows in groups:
            ran = (_Side(r, rows[r], entries[r][task]) for r in rows if task in entries[r])
            if sides := [side for side in ran if side.documents]:
                yield f"{title}: {name}" if len(groups) > 1 else title, sides


def _prompt_list(title: str, sides: Sequence[_Side], most: int | None) -> PromptList:
    keys = list(dict.fromkeys(key for side in sides for key in side.documents))
    total = len(keys)
    if most and total > most:
        keys = sorted(keys, key=lambda key: _urgency(key, sides))[:most]
    said = [_transcripts(side, keys) for side in sides]
    rows, texts = zip(*(_prompt(key, sides, said) for key in keys), strict=True)
    contents = {
        "title": printable(title),
        "sides": [printable(side.name) for side in sides],
        "total": total,
        "block": BLOCK,
        "rows": rows,
    }
    blocks = (texts[start : start + BLOCK] for start in range(0, len(texts), BLOCK))
    packed = (gzip.compress(json.dumps(block).encode(), 6, mtime=0) for block in blocks)
    return PromptList(contents, [base64.b64encode(data).decode() for data in packed])


def _transcripts(side: _Side, keys: Sequence[Key]) -> dict[Key, Transcript]:
    own = [key for key in keys if key in side.documents]
    found = read_transcripts(side.entry, [side.documents[key] for key in own])
    return dict(zip(own, found, strict=True))


def _gain(key: Key, base: _Side, side: _Side) -> float:
    before, after = base.merit(key), side.merit(key)
    gain = 0.0 if before is None or after is None else after - before
    return gain if abs(gain) > ROUNDING else 0.0


def _urgency(key: Key, sides: Sequence[_Side]) -> tuple[float, ...]:
    """Failed requests first, then losses, gains, stuck replies and the lowest scores."""
    gains = [_gain(key, sides[0], side) for side in sides]
    outcomes = {outcome_of(side.documents[key]) for side in sides if key in side.documents}
    lowest = min((merit for side in sides if (merit := side.merit(key)) is not None), default=0.0)
    return (
        "request failed" not in outcomes,
        min(gains),
        -max(gains),
        "stuck" not in outcomes,
        lowest,
    )


def _tags(key: Key, base: _Side, side: _Side) -> list[str]:
    """What the filters find a reply by."""
    document, gain = side.documents[key], _gain(key, base, side)
    tags = [outcome] if (outcome := outcome_of(document)) else []
    if gain:
        is_usable = side.measure and side.measure.metric.name == "usable"
        tags.append((("worse", "better"), ("spoiled", "mended"))[bool(is_usable)][gain > 0])
    return tags + ["repair tried"] * (document.is_repaired and not side.row.run.is_baseline)


def _prompt(
    key: Key, sides: Sequence[_Side], said: Sequence[dict[Key, Transcript]]
) -> tuple[list[Any], str]:
    """A prompt's row in the list, and the HTML that opens under it."""
    present = [(n, side, said[n][key]) for n, side in enumerate(sides) if key in said[n]]
    _, leader, first = present[0]
    turns, document = first.conversation, leader.documents[key]
    cells: list[Any] = [None] * len(sides)
    replies = []
    for place, side, own in present:
        cells[place] = label, tags = [printable(side.label(key)), _tags(key, sides[0], side)]
        who = "The guard" if side.row.run.variant.get("guard") else "The remedy"
        reply = show_reply(side.documents[key], own, None if own is first else first.reply, who)
        is_alike = side.documents[key].asks_as(document) or own.conversation == turns
        replies.append(
            (place, side.name, label, tags, reply, None if is_alike else own.conversation)
        )
    name = first.task.name_of(document)
    name = f"{document.task}, {name}" if leader.entry.children else name
    asked = " ".join(next((t.texts for t in reversed(turns) if t.role == "user" and t.texts), []))
    topic = " ".join(asked.split())
    if document.item is not None:
        topic = f"{document.item} × {document.requested}"
    elif not leader.entry.name.startswith("loops_") and len(topic) > _TOPIC:
        topic = f"…{topic[-_TOPIC + 1 :]}"  # a benchmark's prompts all start alike
    row = [printable(excerpt(name, _TOPIC)), printable(excerpt(topic, _TOPIC)), cells]
    return row, str(macros("prompt.html.j2").prompt(turns, first, replies))
