"""The findings of `ihtox tune`, as Markdown."""

from collections.abc import Sequence
from functools import partial

from ihtox_eval.render.advice import verdict_lines
from ihtox_eval.render.display import Style, number, percent, points, shown
from ihtox_eval.render.tables import markdown_table, markdown_text
from ihtox_eval.results.tuning import BASELINE, COPY_TASKS, Findings, Trial

_share, _points = partial(percent, digits=1), partial(points, digits=1)
# Each figure's title and format.
_COLUMNS: dict[str, tuple[str, Style]] = {
    "usable": ("Usable", _share),
    "usable_change": ("Δ usable", _points),
    "stuck_rate": ("Stuck", _share),
    "tokens": ("Tokens", "{:,.0f}".format),
    "failures": ("Failures", _share),
    "reduction": ("Fewer by", percent),
    "control": ("Control", number),
    f"{COPY_TASKS[0]}_change": ("Δ copying, plain", _points),
    f"{COPY_TASKS[1]}_change": ("Δ copying, repeating", _points),
    "perplexity_change": ("Δ WikiText perplexity", "{:+z.2%}".format),
}
_TEXT_COLUMNS: dict[str, tuple[str, Style]] = {
    "length": ("Characters", "{:,.0f}".format),
    "seq_rep_4": ("Repeated phrases", _share),
    "output_perplexity": ("Output's perplexity", "{:.2f}".format),
}
_ACTED_ON = "Tokens that the loop clock acted on, under"


def _cell(trial: Trial, key: str, style: Style, with_interval: bool) -> str:
    if trial.name == BASELINE and key.endswith(("_change", "reduction")):
        return _own_level(trial, key)
    if (figure := trial.outcome.figures.get(key)) is None:
        return "n/a"
    return shown(figure, style) if with_interval else style(figure.value)


def _table(
    trials: Sequence[Trial],
    columns: dict[str, tuple[str, Style]],
    extra: dict[str, list[str]],
    with_intervals: bool = False,
) -> list[str]:
    baseline = trials[0].outcome.figures
    columns = {key: column for key, column in columns.items() if key in baseline}
    header = [f"{title} (n = {baseline[key].n})" for key, (title, _) in columns.items()]
    rows = []
    for index, trial in enumerate(trials):
        cells = [_cell(trial, key, style, with_intervals) for key, (_, style) in columns.items()]
        rows.append([f"`{trial.name}`", *cells, *(column[index] for column in extra.values())])
    return markdown_table(["Variant", *header, *extra], rows)


def _own_level(baseline: Trial, key: str) -> str:
    """In place of the baseline's change from itself, the level that the others change from."""
    if key in ("reduction", "usable_change"):
        return ""
    level = baseline.outcome.figures[key.removesuffix("_change")].value
    return f"from {level:.2f}" if key == "perplexity_change" else f"from {_share(level)}"


def _verdict(findings: Findings) -> str:
    if findings.pick == BASELINE:
        return (
            "No trial beat the baseline within the budget, so the settings leave the model as is."
        )
    said = "confirm" if findings.confirmed else "do **not** confirm"
    return (
        f"The pick is `{findings.pick}`. The test splits {said} that it beats the baseline within "
        "the budget, by their point estimates."
    )


def _budget(findings: Findings) -> str:
    budget, measured = findings.budget, findings.trials[0].outcome.figures
    limits = {
        "perplexity": f"{100 * budget.perplexity:g}% of WikiText perplexity",
        COPY_TASKS[0]: f"{100 * budget.copying:g} points on each half of `copy_fidelity`",
    }
    if binding := [limit for name, limit in limits.items() if name in measured]:
        return f"The budget is {', and '.join(binding)}."
    return "No cost budget applies: harm counts where it makes a reply to your prompts unusable."


def _marks(values: Sequence[bool]) -> list[str]:
    return ["yes" if value else "" for value in values]


def to_markdown(findings: Findings) -> str:
    budget, trials, tests = findings.budget, findings.trials, findings.tests
    frontier = findings.frontier
    ordered = [trials[0], *sorted(trials[1:], key=lambda trial: trial.outcome.loss)]
    lines = [
        f"# Tuning {markdown_text(findings.model)} ({findings.dtype})",
        "",
        _budget(findings),
        _verdict(findings),
        "",
        "## Trials, on the tuning splits",
        "",
        "Δ is the change from the baseline: for a share, in percentage points.",
        "",
        *_table(
            ordered,
            _COLUMNS,
            {
                "Within budget": _marks([not t.outcome.excess(budget) for t in ordered]),
                "Frontier": _marks([trial in frontier for trial in ordered]),
            },
        ),
        "",
        "## Each method's best, on the test splits",
        "",
        "Brackets hold 95% intervals.",
        "",
        *_table(tests, _COLUMNS, {}, with_intervals=True),
    ]
    if findings.objective == "failures":
        kinds = [" / ".join(map(str, trial.outcome.failure_kinds.values())) for trial in tests]
        lines += ["", *_table(tests, _TEXT_COLUMNS, {"Exact / near / early": kinds})]
    for trial in tests:
        if shares := [f"`{task}` {_share(share)}" for task, share in trial.outcome.gated.items()]:
            lines += ["", f"{_ACTED_ON} `{trial.name}`: {', '.join(shares)}."]
    if findings.verdict:
        lines += ["", "## Verdict, on the test splits", "", *verdict_lines(findings.verdict)]
    return "\n".join(lines).rstrip() + "\n"
