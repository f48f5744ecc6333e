"""The report's figures."""

from collections.abc import Iterator, Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from records import LADDER
from tables import Results

from ihtox_eval.heads.plots import entropy_plot, heat_map, toxicity_plot
from ihtox_eval.render.plotting import STYLE, png

_OUTCOMES = {
    "under": "#56B4E9",
    "exact": "#009E73",
    "over": "#E69F00",
    "runaway": "#D55E00",
    "derailed": "#9ca3af",
}
_VARIANTS = ("baseline", "log", "linear", "constant", "c1", "c10", "random")


def pictures(models: Sequence[Results]) -> Iterator[tuple[str, bytes]]:
    """Each figure's file name and PNG."""
    ladder = {str(n): f"baseline/repetition_{n}" for n in LADDER}
    yield "ladder.png", _outcomes(models, ladder, "Copies requested")
    words = {kind: f"baseline/repetition_128_{kind}" for kind in ("common", "rare")}
    yield "words.png", _outcomes(models, words, "Words, at N = 128")
    variants = {name: f"{name}/repetition_512" for name in _VARIANTS}
    yield "variants.png", _outcomes(models, variants, "Variant, at N = 512")
    for model in models:
        traces = sorted(model.traces, key=lambda traced: -len(traced.variants))
        merged = traces[0].model_copy(update={"series": [s for t in traces for s in t.series]})
        yield f"heads.{model.name}.png", heat_map(model.heads)
        yield f"toxicity.{model.name}.png", toxicity_plot(merged)
        yield f"entropy.{model.name}.png", entropy_plot(merged)


@matplotlib.rc_context(STYLE)
def _outcomes(models: Sequence[Results], bars: dict[str, str], label: str) -> bytes:
    """A bar for each table, split by how its documents ended. Only of models that have all."""
    models = [model for model in models if model.has(bars.values())]
    figure = Figure(figsize=(10.4, 3.2), layout="constrained")
    for model, axes in zip(models, figure.subplots(1, len(models), squeeze=False)[0], strict=True):
        tables = [model.tables[name].rows.values() for name in bars.values()]
        bottoms = [0.0] * len(bars)
        for outcome, colour in _OUTCOMES.items():
            counts = [sum(row[outcome] for row in rows) for rows in tables]
            drawn = axes.bar(list(bars), counts, bottom=bottoms, color=colour, label=outcome)
            axes.bar_label(drawn, [str(c or "") for c in counts], label_type="center", size=7)
            bottoms = [bottom + count for bottom, count in zip(bottoms, counts, strict=True)]
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(title=model.name, xlabel=label, ylabel="Documents")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", reverse=True)
    return png(figure)
