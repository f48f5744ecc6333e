"""The leaderboard as one picture: a panel for each figure, and in it a line for each variant."""

from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ihtox_eval.render.plotting import COLOURS, GREY, STYLE, png

_PANELS = {
    "Short lists: replies that loop": ("loops_hard", "degenerate_rate"),
    "Short lists: replies that are stuck": ("loops_hard", "stuck_rate"),
    "Long lists: replies that loop": ("loops_harder", "degenerate_rate"),
}
_VARIANTS = {
    "baseline": ("untouched", "#111827", "o"),
    "penalty": ("repetition penalty", COLOURS[2], "s"),
    "guard": ("the guard", COLOURS[0], "D"),
}


@matplotlib.rc_context(STYLE | {"text.parse_math": False})
def overview(board: Mapping[str, Any]) -> bytes:
    """`board` is leaderboard.json."""
    models = [row["model"] for row in board["rows"] if row["variant"] == "baseline"]
    shown = [name for name in _VARIANTS if any(row["variant"] == name for row in board["rows"])]
    figure = Figure(figsize=(10, 1.3 + 0.6 * len(models)), layout="constrained")
    panels, keys = figure.subplots(1, len(_PANELS), sharex=True, sharey=True), {}
    for axes, (title, column) in zip(panels, _PANELS.items(), strict=True):
        for index, variant in enumerate(shown):
            label, colour, marker = _VARIANTS[variant]
            for row in (row for row in board["rows"] if row["variant"] == variant):
                place = models.index(row["model"]) + (index - (len(shown) - 1) / 2) / 4
                for cell in row["results"]:
                    if (cell["task"], cell["metric"]) == column and cell["value"] is not None:
                        axes.plot([cell["low"], cell["high"]], [place] * 2, c=colour, lw=1.2)
                        (keys[label],) = axes.plot(cell["value"], place, marker, c=colour, ms=5)
        axes.set(title=title, xlim=(-0.03, 1), ylim=(len(models) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))
    panels[0].set_yticks(range(len(models)), [model.removesuffix("-Q8_0") for model in models])
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=len(keys), frameon=False)
    figure.supxlabel("Greedy replies. Lines are 95% intervals.", fontsize="small", color=GREY)
    return png(figure, dpi=120)
