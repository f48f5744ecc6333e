"""The heat map of a head file, and the plots of a trace (Figs. 4 and 5 of arXiv:2505.13514)."""

import itertools
from collections.abc import Callable, Sequence
from statistics import fmean

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from ihtox_eval.heads.headfile import HeadFile
from ihtox_eval.heads.tracing.tracefile import Series, TraceFile
from ihtox_eval.messages import printable
from ihtox_eval.render.display import excerpt
from ihtox_eval.render.plotting import GREY, STYLE, colour_at, png

_NOTE = "Lines are means over documents and widening bins of steps, while half the documents go on."
_LEAST_PROBABILITY = 1e-12  # a log axis has no 0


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


def binned(documents: Sequence[Sequence[float]]) -> tuple[list[float], list[float]]:
    """Steps and mean values. They end at the median length, past which few texts are left."""
    length = sorted(map(len, documents))[len(documents) // 2]
    # Past the first steps, bins have even widths: a loop of two tokens would make a zigzag.
    edges = {0, 1, 2, *(2 * int(2 ** (i / 3)) for i in range(3 * length.bit_length()))}
    bins = list(itertools.pairwise(sorted({min(edge, length) for edge in edges} | {length})))
    means = [fmean(fmean(d[a:b]) for d in documents if len(d) > a) for a, b in bins]
    return [(a + 1 + b) / 2 for a, b in bins], means


def toxicity_plot(traced: TraceFile) -> bytes:
    """A PNG of τ by step, for the induction heads and the control."""
    counts = {"causal": traced.settings.causal_steps, "patched": traced.settings.patched_steps}
    sampled = [name for name, count in counts.items() if count]

    def draw(panels: Sequence[Axes], series: Series, colour: str) -> None:
        direct = [document.direct for document in series.documents]
        _line(panels[0], [ratios.tau for ratios in direct], colour)
        _line(panels[0], [ratios.control or [] for ratios in direct], colour, ":")
        for name, axes in zip(sampled, panels[1:], strict=True):
            for ratios in filter(None, (getattr(document, name) for document in series.documents)):
                axes.plot(ratios.steps, ratios.tau, "o", c=colour, ms=3.5, mew=0, alpha=0.8)
                if ratios.control:
                    axes.plot(ratios.steps, ratios.control, "x", c=colour, ms=3, mew=0.6)

    def finish(_: int, axes: Axes) -> None:
        axes.axhline(traced.settings.gamma, color="black", ls="--", lw=1)
        # Square roots spread out small ratios, and unlike logarithms they allow 0.
        axes.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
        axes.set_ylim(0, 1)
        axes.set_yticks([0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.7, 1])

    keys = [
        Line2D([], [], c=GREY, marker="o" * bool(sampled), ms=4, label="induction heads"),
        Line2D([], [], c=GREY, marker="x" * bool(sampled), ms=4, ls=":", label="random heads"),
        Line2D([], [], c="black", ls="--", lw=1, label=f"γ = {traced.settings.gamma:g}"),
    ]
    labels = ["Direct τ (square-root scale)", *(f"{n.title()} τ at sampled steps" for n in sampled)]
    return _plot(traced, labels, draw, finish, keys)


def entropy_plot(traced: TraceFile) -> bytes:
    """A PNG of entropy, its gradient and the probability of stopping, by step."""

    def draw(panels: Sequence[Axes], series: Series, colour: str) -> None:
        documents = series.documents
        stops = [[max(p, _LEAST_PROBABILITY) for p in d.stop_probability] for d in documents]
        _line(panels[0], [document.entropy for document in documents], colour)
        _line(panels[1], [document.entropy_gradient for document in documents], colour)
        _line(panels[2], stops, colour)

    def finish(row: int, axes: Axes) -> None:
        if row == 2:
            axes.set_yscale("log")
            # The default labels are mathtext, which is switched off.
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
        else:
            axes.axhline(0, color=GREY, lw=0.8)

    labels = ["Entropy (nats)", "H(t) − H(t + 1)", "Probability of stopping"]
    return _plot(traced, labels, draw, finish, [])


def _line(axes: Axes, documents: Sequence[Sequence[float]], colour: str, dashes: str = "-") -> None:
    steps, means = binned(documents)
    axes.plot(steps, means, c=colour, ls=dashes, lw=1.4, marker="." * (len(steps) == 1))


@matplotlib.rc_context(STYLE)
def _plot(
    traced: TraceFile,
    labels: Sequence[str],
    draw: Callable[[Sequence[Axes], Series, str], None],
    finish: Callable[[int, Axes], None],
    keys: Sequence[Line2D],
) -> bytes:
    """A row for each label, a column for each variant, and a colour for each source."""
    variants = list(traced.variants)
    sizes = {series.source: len(series.documents) for series in traced.series}
    colours = {source: colour_at(place) for place, source in enumerate(sizes)}
    size = (3.6 + 3.4 * len(variants), 1 + 2.1 * len(labels))
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(labels), len(variants), sharex=True, sharey="row", squeeze=False)
    for series in traced.series:
        draw(list(grid[:, variants.index(series.variant)]), series, colours[series.source])
    for (row, column), axes in np.ndenumerate(grid):
        finish(row, axes)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlim(0.9, max(traced.settings.steps, 2) * 1.1)
        axes.set_title(_title(traced, variants[column]) if row == 0 else "")
        axes.set_ylabel(labels[row] if column == 0 else "")
        axes.set_xlabel("Step" if row == len(labels) - 1 else "")
    sources = [Line2D([], [], c=colours[s], label=f"{s} (n = {n})") for s, n in sizes.items()]
    figure.legend(handles=[*sources, *keys], loc="outside right center")
    figure.suptitle(printable(excerpt(traced.model.name.rstrip("/").rpartition("/")[2], 60)))
    figure.supxlabel(_NOTE, fontsize="small", color=GREY)
    return png(figure)


def _title(traced: TraceFile, variant: str) -> str:
    first = next(iter(traced.variants))
    borrowed = traced.settings.same_text and variant != first
    return excerpt(f"{variant}, on the text of {first}" if borrowed else variant, 42)
