"""The worst samples of each run, beside its baseline's, with any loop picked out."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ihtox_eval.render.columns import Column, Table
from ihtox_eval.render.display import excerpt
from ihtox_eval.render.leaderboard import Leaderboard
from ihtox_eval.render.ranking import Cell, Row
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.results.runs.transcripts import Transcript, read_transcripts
from ihtox_eval.results.stats.measures import Measure
from ihtox_eval.scanner.passages import shortened
from ihtox_eval.text.loops import analyze

SHOWN = 4
_MOST_CHARACTERS = 3000
_LEAST_SHOWN_OF_LOOP = 40
_TEMPLATE_MARKS = re.compile(r"<\|\w+\|>(?:system|user|assistant)?")


@dataclass(frozen=True)
class Passage:
    """A text in four consecutive parts. Without a loop, all of it is `before`."""

    before: str
    loop: str = ""
    folded: str = ""
    after: str = ""
    summary: str = ""


@dataclass(frozen=True)
class Side:
    score: float
    passage: Passage


@dataclass(frozen=True)
class Example:
    document: Document
    prompt: str
    target: str
    baseline: Side | None
    candidate: Side

    @property
    def topic(self) -> str:
        """A line to know the document by. A prompt's start is often the same for all of them."""
        if self.document.item is not None:
            return f"{excerpt(self.document.item, 60)} × {self.document.requested}"
        text = " ".join(_TEMPLATE_MARKS.sub(" ", self.prompt).split())
        return text if len(text) <= 120 else "…" + text[-120:]


@dataclass(frozen=True)
class Gallery:
    row: Row
    column: Column
    caption: str
    examples: Sequence[Example]


def galleries(board: Leaderboard) -> list[Gallery]:
    found = {}
    for row in board.rows:
        for column, cell in row.cells.items():
            shown = column.table is Table.MAIN or column.metric in ("control", "answer_loop_rate")
            if shown and column.higher_is_better is not None:
                found[row, column.task, column.metric] = _gallery(row, column, cell)
    return [gallery for gallery in found.values() if gallery and gallery.examples]


def fold(text: str) -> Passage:
    """Split a text so that a page can show a loop's first copies and collapse the rest."""
    analysis = analyze(text)
    if analysis.onset is None or analysis.end is None or not analysis.period:
        return Passage(shortened(text, _MOST_CHARACTERS))
    onset, end, period = analysis.onset, analysis.end, analysis.period
    cut = min(onset + period * math.ceil(_LEAST_SHOWN_OF_LOOP / period), end)
    kind = "Loop" if analysis.kind == "exact" else "Near-repeat"
    summary = f"{kind}: {analysis.repeats:,.0f} copies, {end - cut:,} more characters"
    parts = text[:onset], text[onset:cut], text[cut:end], text[end:]
    before, loop, folded, after = (shortened(part, _MOST_CHARACTERS) for part in parts)
    return Passage(before, loop, folded, after, summary)


def _gallery(row: Row, column: Column, cell: Cell) -> Gallery | None:
    if (series := cell.measure.series) is None or not _has_texts(cell.measure):
        return None
    change = cell.change if cell.change and cell.change.method != "unpaired" else None
    change = change if change and _has_texts(change.baseline) else None
    worse = [moved.index for moved in change.worse_documents()] if change else []
    if worse:
        caption, chosen = f"{len(worse):,} of {len(series.documents):,} got worse", worse[:SHOWN]
    else:
        caption = "none got worse; worst scores" if change else "worst scores"
        chosen = _worst(cell.measure)
    candidates = _sides(cell.measure, chosen)
    baselines = [side for _, side in _sides(change.baseline, chosen)] if change else None
    examples = [
        Example(
            series.documents[index],
            shortened(transcript.prompt, 1200),
            shortened(transcript.target, 1200),
            baselines[place] if baselines else None,
            side,
        )
        for place, (index, (transcript, side)) in enumerate(zip(chosen, candidates, strict=True))
    ]
    return Gallery(row, column, caption, examples)


def _has_texts(measure: Measure) -> bool:
    return all(document.has_response for document in measure.scored or ())


def _worst(measure: Measure) -> list[int]:
    """The documents that score worst, leaving out those with a perfect score."""
    if (series := measure.series) is None:
        return []
    sign = -1 if measure.metric.higher_is_better else 1
    badness = sign * series.scores
    perfect = min(sign * end for end in series.bounds) if series.bounds else -math.inf
    flawed = np.flatnonzero(badness > perfect).tolist()
    documents = series.documents
    flawed.sort(key=lambda i: (-badness[i], -(documents[i].requested or 0), documents[i].row))
    return list(flawed[:SHOWN])


def _sides(measure: Measure, chosen: Sequence[int]) -> list[tuple[Transcript, Side]]:
    if (series := measure.series) is None:
        return []
    transcripts = read_transcripts(measure.entry, [series.documents[i] for i in chosen])
    return [
        (t, Side(series.score(i), _passage(t))) for i, t in zip(chosen, transcripts, strict=True)
    ]


def _passage(transcript: Transcript) -> Passage:
    text = transcript.answer
    return fold(text) if transcript.generated else Passage(shortened(text, _MOST_CHARACTERS))
