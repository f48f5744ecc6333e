"""The layer-by-head picture of a head file."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from ihtox_eval.heads.headfile import HeadFile
from ihtox_eval.render.plotting import png


def heat_map(found: HeadFile) -> bytes:
    """A PNG of causal importance beside prefix matching, with the selected heads outlined."""
    importance, matching = np.full((2, found.model.layers, found.model.heads_per_layer), np.nan)
    for scores in found.heads:
        importance[scores.name], matching[scores.name] = scores.importance, scores.prefix_matching
    reach = float(np.nanmax(np.abs(importance))) or 1.0
    figure = Figure(figsize=(10, min(9.0, 3 + found.model.layers / 8)), layout="constrained")
    panels = [
        ("Causal importance", importance, "RdBu_r", -reach, reach),
        ("Prefix-matching attention", matching, "Purples", 0.0, 1.0),
    ]
    for axes, (title, values, colours, low, high) in zip(
        figure.subplots(1, 2), panels, strict=True
    ):
        image = axes.imshow(values, colours, vmin=low, vmax=high, origin="lower", aspect="auto")
        figure.colorbar(image)
        axes.set(facecolor="0.8")  # shows where a layer has no such head
        axes.set(title=title, xlabel="Head", ylabel="Layer")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        for scores in found.top():
            corner = (scores.head - 0.5, scores.layer - 0.5)
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, linewidth=1.5))
    note = f"Outlined: the top {found.settings.top_percent:g}% by importance."
    if estimated := sum(scores.estimated for scores in found.heads):
        note += f" The importance of {estimated} of {len(found.heads)} heads is an estimate."
    figure.suptitle(found.model.name, parse_math=False)
    figure.supxlabel(note, fontsize="small")
    return png(figure, dpi=120)
