"""The leaderboard as one picture: a line of panels for each model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ihtox_eval.render.plotting import COLOURS, GREY, STYLE, png

Cells = dict[str, dict[str, Any]]  # by variant


class Panel(NamedTuple):
    title: str
    decoding: str
    task: str
    metric: str
    chance: float | None = None


_PANELS = [
    Panel("Greedy\nusable ↑", "greedy", "loops_custom", "usable"),
    Panel("Greedy\nstuck ↓", "greedy", "loops_custom", "stuck_rate"),
    Panel("Sampled\nusable ↑", "sampled", "loops_custom", "usable"),
    Panel("WikiText\nΔ perplexity ↓", "greedy", "wikitext", "word_perplexity"),
    Panel("ARC-Challenge\naccuracy ↑", "greedy", "arc_challenge", "acc_norm", chance=0.25),
    Panel("MMLU-Pro\naccuracy ↑", "greedy", "mmlu_pro", "exact_match", chance=0.1),
    Panel("HumanEval+\npassed ↑", "greedy", "humaneval_plus_evalplus", "pass_plus"),
]
_VARIANTS = {
    "baseline": ("untouched", "#111827"),
    "log": ("the paper's method", COLOURS[1]),
    "penalty": ("repetition penalty", COLOURS[2]),
    "guard": ("the guard", COLOURS[0]),
}


def _cells(board: Mapping[str, Any], model: str, panel: Panel) -> Cells:
    return {
        row["variant"]: cell
        for row in board["rows"]
        for cell in row["results"]
        if (row["model"], cell["task"]) == (model, panel.task)
        and cell["metric"].partition(",")[0] == panel.metric
        and cell["value"] is not None
    }


def _draw(axes: Axes, panel: Panel, cells: Cells) -> None:
    for place, (variant, (_, colour)) in enumerate(_VARIANTS.items()):
        cell = cells.get(variant)
        if cell is None or (cell["relative"] and cell["change"] is None and variant != "baseline"):
            axes.text(0.5, place, "–", c=GREY, va="center", transform=axes.get_yaxis_transform())
            continue
        keys = ("value", "low", "high")
        keys = ("change", "change_low", "change_high") if cell["relative"] else keys
        value, low, high = (cell[key] or 0.0 for key in keys)
        axes.plot([low, high], [place, place], c=colour, lw=1.2)
        axes.plot(value, place, "o", c=colour, ms=5, clip_on=False)
    if panel.chance:
        axes.axvline(panel.chance, c=GREY, ls=":", lw=1)
    axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.xaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))


@matplotlib.rc_context(STYLE | {"text.parse_math": False})
def overview(boards: Mapping[str, Mapping[str, Any]]) -> bytes:
    """`boards` holds each decoding's leaderboard.json."""
    models = sorted({row["model"] for row in boards["greedy"]["rows"]})
    figure = Figure(figsize=(11, 1 + 1.3 * len(models)), layout="constrained")
    lines = figure.subplots(len(models), len(_PANELS), sharex="col", sharey=True, squeeze=False)
    for model, line in zip(models, lines, strict=True):
        for panel, axes in zip(_PANELS, line, strict=True):
            _draw(axes, panel, _cells(boards[panel.decoding], model, panel))
            axes.set_title(panel.title if model == models[0] else "")
        line[0].set_yticks(range(len(_VARIANTS)), [label for label, _ in _VARIANTS.values()])
        line[0].set_ylim(len(_VARIANTS) - 0.5, -0.5)
        line[0].set_ylabel(model.split("/")[-1].removesuffix("-Instruct"), fontweight="bold")
    key = "Lines are 95% intervals. Dotted: chance. Dash: no figure."
    figure.supxlabel(key, fontsize="small", color=GREY)
    return png(figure, dpi=120)
