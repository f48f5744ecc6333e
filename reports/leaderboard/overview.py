"""Draw overview.png from leaderboard.json: python reports/leaderboard/overview.py"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ihtox_eval.io.files import write_atomic
from ihtox_eval.plotting import COLOURS, GREY, STYLE, png

HERE = Path(__file__).resolve().parent


class Panel(NamedTuple):
    title: str
    task: str
    metric: str
    chance: float | None = None


_PANELS = [
    Panel("512 copies asked\nrunaways ↓", "repetition_512", "runaway"),
    Panel("Open prompts\nloop rate ↓", "loops_open", "loop_rate"),
    Panel("Copying\nexact ↑", "copy_fidelity", "exact_match"),
    Panel("WikiText\nΔ perplexity ↓", "wikitext", "word_perplexity"),
    Panel("ARC-Challenge\naccuracy ↑", "arc_challenge", "acc_norm", chance=0.25),
    Panel("MMLU-Pro\naccuracy ↑", "mmlu_pro", "exact_match", chance=0.1),
    Panel("HumanEval+\npassed ↑", "humaneval_plus_evalplus", "pass_plus"),
]
_MODELS = ("135M", "360M")
_VARIANTS = {
    "baseline": ("untouched", "#111827"),
    "log": ("the paper's method", COLOURS[1]),
    "loop_tuned": ("the loop clock", COLOURS[0]),
    "best_rival": ("frequency penalty", COLOURS[2]),
}


def _draw(axes: Axes, panel: Panel, rows: dict[str, list[dict[str, Any]]]) -> int:
    """One model's dots. Returns the number of documents."""
    documents = 0
    for place, (variant, (_, colour)) in enumerate(_VARIANTS.items()):
        named = (r for r in rows[variant] if r["task"] == panel.task)
        cell = next((r for r in named if r["metric"].partition(",")[0] == panel.metric), None)
        if cell is None or (cell["relative"] and cell["change"] is None and variant != "baseline"):
            axes.text(0.5, place, "n/a", c=GREY, va="center", transform=axes.get_yaxis_transform())
            continue
        documents = cell["documents"]
        keys = (
            ("change", "change_low", "change_high")
            if cell["relative"]
            else ("value", "low", "high")
        )
        value, low, high = (cell[key] or 0.0 for key in keys)
        axes.plot([low, high], [place, place], c=colour, lw=1.2)
        axes.plot(value, place, "o", c=colour, ms=5, clip_on=False)
    if panel.chance:
        axes.axvline(panel.chance, c=GREY, ls=":", lw=1)
    axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.xaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))
    return documents


@matplotlib.rc_context(STYLE)
def overview(board: dict[str, Any]) -> bytes:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    grid = figure.subplots(len(_MODELS), len(_PANELS), sharex="col", sharey=True, squeeze=False)
    for size, line in zip(_MODELS, grid, strict=True):
        rows = {row["variant"]: row["results"] for row in board["rows"] if size in row["model"]}
        for panel, axes in zip(_PANELS, line, strict=True):
            heading = f"{panel.title}\n" if size == _MODELS[0] else ""
            axes.set_title(f"{heading}n = {_draw(axes, panel, rows)}")
        line[0].set_yticks(range(len(_VARIANTS)), [label for label, _ in _VARIANTS.values()])
        line[0].set(ylim=(len(_VARIANTS) - 0.5, -0.5), ylabel=f"SmolLM2-{size}")
    figure.supxlabel("Lines are 95% intervals. Dotted: chance.", fontsize="small", color=GREY)
    return png(figure, dpi=120)


if __name__ == "__main__":
    write_atomic(
        HERE / "overview.png", overview(json.loads((HERE / "leaderboard.json").read_text()))
    )
