"""The leaderboard, and its Markdown, CSV and JSON forms."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ihtox_eval.messages import printable
from ihtox_eval.render import display
from ihtox_eval.render.advice import advise, verdict_lines
from ihtox_eval.render.columns import Column, Table
from ihtox_eval.render.ranking import Cell, Row
from ihtox_eval.render.summary import Summary, summarize
from ihtox_eval.render.tables import csv_table, markdown_item, markdown_table, markdown_text
from ihtox_eval.render.variant_names import variant_meanings
from ihtox_eval.results.runs import Run
from ihtox_eval.results.runs.source import descaled_share
from ihtox_eval.results.tuning import Advice

_GAPS = {
    "n/a": "The variant acts only on text that the model writes, and this task scores given text.",
    "–": "Not measured.",
}
_EARLY_STOPS = "The score “control” favours variants that stop early: read “too few” beside it."
_MARK = "<!-- ihtox report -->"  # by which a later report knows that it may replace the file
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Leaderboard:
    columns: Sequence[Column]
    rows: Sequence[Row]
    notes: Sequence[str]
    unread: Sequence[str] = ()
    """What is wrong with each file that was left out."""
    reference: Run | None = None

    @property
    def tables(self) -> dict[Table, list[Column]]:
        found = {table: [c for c in self.columns if c.table is table] for table in Table}
        return {table: columns for table, columns in found.items() if columns}

    @property
    def glossary(self) -> dict[str, str]:
        """A sentence for each variant, task and metric that the tables show."""
        meanings = (item for column in self.columns for item in column.meanings.items())
        gaps = {self.gap(r, c) for r in self.rows for c in self.columns if c not in r.cells}
        variants = variant_meanings([(row.variant, row.run) for row in self.rows])
        return variants | dict(meanings) | {gap: _GAPS[gap] for gap in sorted(gaps)}

    def rows_of(self, table: Table) -> list[Row]:
        """A table of details leaves out the rows that ran none of its tasks."""
        return [
            r for r in self.rows if table is Table.MAIN or any(c.table is table for c in r.cells)
        ]

    def sizes(self, column: Column) -> list[int]:
        """The numbers of replies behind a column: one, unless its rows differ."""
        cells = [row.cells[column] for row in self.rows if column in row.cells]
        return sorted({cell.measure.size for cell in cells if cell.measure.size})

    def gap(self, row: Row, column: Column) -> str:
        """What an empty cell reads: "n/a" if the row can have no such figure, else "–"."""
        entries = [r.cells[column].measure.entry for r in self.rows if column in r.cells]
        kinds = {task.config.output_type for entry in entries for task in entry.tasks}
        return "n/a" if row.run.edits_generation and "generate_until" not in kinds else "–"

    @cached_property
    def verdict(self) -> list[Advice]:
        """In words, for each model; empty without a task that tells which replies are usable."""
        return advise(self.columns, self.rows)

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.columns, self.rows, self.reference)

    @property
    def how_to_read(self) -> str:
        first = self.columns[0]
        other = f", and for a baseline from {self.reference.model}" if self.reference else ""
        return (
            f"Δ is the change from that model's baseline{other}. It is highlighted where it can be "
            "told from chance (p < 0.05, allowing for the number of variants). "
            f"Ranks follow {first.title}: {first.subtitle}; "
            "rows that cannot be told apart share one."
            f" {self.caveat}"
        ).rstrip()

    @property
    def caveat(self) -> str:
        return _EARLY_STOPS if self.columns[0].metric == "control" else ""

    def verdict_text(self) -> str:
        """For a terminal."""
        lines = [*verdict_lines(self.verdict, _wrapped), _wrapped(self.summary.finding)]
        return "\n".join(["Verdict", "", *lines]).rstrip()

    def to_markdown(self, *, verdict: bool = True) -> str:
        lines = [_MARK, "# Summary", "", *self._summary_lines(), ""] if verdict else []
        how_to_read = markdown_text(self.how_to_read).replace("&lt; 0.05", "< 0.05")
        lines += [
            "# Leaderboard",
            "",
            f"Each cell holds a value and its 95% interval. {how_to_read}",
        ]
        for table, columns in self.tables.items():
            lines += [""] if table is Table.MAIN else ["", f"## {table.value}", ""]
            titles = [self._heading(column) for column in columns]
            body = [
                [str(row.rank or "–"), markdown_text(row.run.model), markdown_text(row.variant)]
                + [_markdown_cell(row.cells.get(c)) or self.gap(row, c) for c in columns]
                for row in self.rows_of(table)
            ]
            lines += markdown_table(["Rank", "Model", "Variant", *titles], body)
        if self.notes:
            lines += ["", "## Notes", "", *map(markdown_item, self.notes)]
        if verdict and self.verdict:
            lines += ["", "# Verdict in full", "", *verdict_lines(self.verdict)]
        return "\n".join(lines).rstrip() + "\n"

    def _summary_lines(self) -> list[str]:
        finding = [markdown_text(self.summary.finding), ""] if self.summary.finding else []
        answers = [markdown_item(answer.text) for answer in self.summary.answers]
        return finding + answers + (["", self.caveat] if self.caveat else [])

    def to_dict(self) -> dict[str, Any]:
        first = self.columns[0]
        return {
            "format_version": FORMAT_VERSION,
            "ranked_by": {"task": first.task, "metric": first.metric},
            "reference": self.reference and self.reference.model,
            "rows": [
                _identity(row) | {"settings": row.run.variant, "results": _results(row)}
                for row in self.rows
            ],
            "notes": list(self.notes),
            "verdict": [advice._asdict() for advice in self.verdict],
        }

    def to_csv(self) -> str:
        """One line for each figure of each row."""
        records = [_identity(row) | result for row in self.rows for result in _results(row)]
        return csv_table(records[0], (record.values() for record in records))

    def _heading(self, column: Column) -> str:
        sizes = ", ".join(map(str, self.sizes(column)))
        return markdown_text(f"{column.title}: {column.subtitle}" + (sizes and f" (n = {sizes})"))


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), 100, break_on_hyphens=False)


def _markdown_cell(cell: Cell | None) -> str:
    if cell is None:
        return ""
    if not cell.measure.is_number:
        return "n/a"
    style = display.value_style(cell.measure)
    text = f"{style(cell.measure.value)}{cell.mark} ({display.span(cell.measure.interval, style)})"
    if cell.change is None:
        return text
    emphasis = "**" if cell.direction else ""
    return f"{text}, {emphasis}Δ {display.change_with_interval(cell.change)}{emphasis}"


def _identity(row: Row) -> dict[str, Any]:
    return {"rank": row.rank, "model": row.run.model, "variant": row.variant}


def _results(row: Row) -> list[dict[str, Any]]:
    # A figure that stands in two tables is listed once.
    once = {(column.task, column.metric): (column, cell) for column, cell in row.cells.items()}
    return [_result(column, cell) for column, cell in once.values()]


def _result(column: Column, cell: Cell) -> dict[str, Any]:
    measure, change = cell.measure, cell.change
    low, high = (measure.is_number and measure.interval) or (None, None)
    change_low, change_high = (change and change.interval()) or (None, None)
    return {
        "task": column.task,
        "metric": column.metric,
        "higher_is_better": column.higher_is_better,
        "documents": measure.size,
        "value": measure.value if measure.is_number else None,
        "low": low,
        "high": high,
        "comparable": not cell.set_apart,
        "same_settings": not cell.mark,
        "change": change and change.estimate,
        "change_low": change_low,
        "change_high": change_high,
        "relative": measure.relative,
        "p_value": change and change.p_value,
        "method": change and change.method,
        "gated_share": descaled_share(measure.entry.clock_counts),
        "adjusted_p_value": change and cell.adjusted_p,
    }
