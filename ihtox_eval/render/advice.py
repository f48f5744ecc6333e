"""The verdict in words: how often a model gets stuck, which variant is best, how sure that is."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

from ihtox_eval.estimates.intervals import ALPHA, ROUNDING, Z95, boundary, holm
from ihtox_eval.messages import printable
from ihtox_eval.render.columns import Column, Table
from ihtox_eval.render.deploy_snippet import decoding_of, setting_to_paste
from ihtox_eval.render.display import CONFIDENCE, percent, points, span
from ihtox_eval.render.ranking import Cell, Row
from ihtox_eval.render.side_effects import describe_side_effects
from ihtox_eval.render.tables import markdown_text
from ihtox_eval.results.stats.measures import Change, Measure, compare
from ihtox_eval.results.tuning import Advice
from ihtox_eval.text.derailing import explain

_POWER = 0.8
_MARGIN = 0.05  # we say how many prompts give the stuck rate within this margin
_MANY_CUT_OFF = 0.2
_MOST_GROWTH = 1e6


class _Result(NamedTuple):
    """One variant on one task."""

    row: Row
    cells: dict[str, Cell]  # by metric

    @property
    def usable(self) -> Measure:
        return self.cells["usable"].measure

    @property
    def gain(self) -> Change:
        change = self.cells["usable"].change
        assert change
        return change

    @property
    def looping(self) -> float:
        return max(self.share("stuck_rate"), self.share("degenerate_rate"))

    def share(self, metric: str) -> float:
        return self.cells[metric].measure.value if metric in self.cells else 0.0


def advise(
    columns: Sequence[Column], rows: Sequence[Row], if_alone: str = "No remedy was compared."
) -> list[Advice]:
    """For each baseline, on the first task that tells usable replies from others.

    `if_alone` says why a baseline has no variant beside it.
    """
    tasks = sorted((c.order[1], c.task) for c in columns if c.metric == "usable")
    results = [
        _Result(row, {c.metric: cell for c, cell in row.cells.items() if c.task == task})
        for row in rows
        for _, task in tasks[:1]
    ]
    needed = {"usable", "stuck_rate"}
    results = [s for s in results if s.cells.keys() >= needed and s.usable.is_number]
    baselines = [s for s in results if s.row.run.is_baseline and not s.cells["usable"].change]
    return [_advice(base, results, if_alone) for base in baselines]


def verdict_lines(
    verdict: Sequence[Advice], form: Callable[[str], str] = markdown_text
) -> Iterator[str]:
    """The paragraphs in this form, and each setting as an indented block."""
    for advice in verdict:
        for paragraph in advice.paragraphs:
            yield from (form(paragraph), "")
        if advice.setting:
            yield from (textwrap.indent(printable(advice.setting), "    "), "")


def _advice(base: _Result, results: Sequence[_Result], if_alone: str) -> Advice:
    paragraphs = [" ".join(_baseline(base))]
    others = [result for result in results if not result.row.run.is_baseline]
    variants = [s for s in others if (c := s.cells["usable"].change) and c.baseline is base.usable]
    mine = [base, *(s for s in others if s.row.run.model == base.row.run.model)]
    if failed := sum(result.usable.entry.failures for result in mine):
        unfinished = f"{failed} requests failed and count in no figure. Run the command again"
        return Advice([*paragraphs, f"{unfinished} before you choose a variant."])
    if not variants:
        return Advice([*paragraphs, f"{if_alone} {_precision(base)}"])
    # Of equals, the one that loops least.
    best = max(variants, key=lambda result: (round(result.usable.value, 9), -result.looping))
    if best.gain.estimate <= 1e-9:
        most = max((result.gain.interval() or (0, 1))[1] for result in variants)
        none = (
            "No variant gives" if len(variants) > 1 else f"The variant {best.row.variant} gives no"
        )
        return Advice(
            [
                *paragraphs,
                f"{none} more usable replies than the baseline, so change nothing on this "
                f"evidence. It rules out gains above {math.ceil(100 * max(most, 0))} points. "
                + _precision(base),
            ]
        )
    gain = _gain_and_costs(base, best, variants)
    paragraphs += [" ".join(gain), " ".join(_certainty(best, variants))]
    if pasted := setting_to_paste(best.usable.entry):
        return Advice([*paragraphs, pasted[0]], pasted[1])
    return Advice(paragraphs)


def _baseline(base: _Result) -> Iterator[str]:
    stuck, entry = base.cells["stuck_rate"].measure, base.usable.entry
    decoding = decoding_of(entry)
    how = f"at temperature {decoding['temperature']}" if decoding.get("temperature") else "greedily"
    interval = span(stuck.interval or (0, 1), percent)
    replies, prompts = stuck.size or 0, _prompts(stuck)
    yield (
        f"{base.row.run.model} gets stuck in {percent(stuck.value)} of {replies} replies "
        f"({CONFIDENCE}{interval}), on {prompts} prompts "
        f"of {entry.name}, decoded {how} for up to {decoding.get('max_gen_toks')} tokens."
    )
    yield from _degenerate(base)
    kinds = {
        "derailed": "derailed",
        "cut_off_rate": "cut off",
        "empty_rate": "empty",
        "wrong_rate": "fail a check",
    }
    rest = [f"{percent(share)} {word}" for m, word in kinds.items() if (share := base.share(m))]
    yield f"{percent(base.usable.value)} are usable" + (f" ({', '.join(rest)})." if rest else ".")
    yield from _derailed(base)
    if (metric := entry.metric("unchecked")) and metric.value > 0:
        yield (
            f"{round(metric.value * prompts)} of the {prompts} prompts have no check, so any text "
            "that ends well counts as usable there."
        )
    if base.share("cut_off_rate") >= _MANY_CUT_OFF:
        yield "So many are cut off that a shorter reply may win by that alone: raise --max-tokens."
    ours = entry.source.content.config.ihtox
    defaults = ((ours and ours.server) or {}).get("defaults", {})
    sampling = () if decoding.get("temperature") else ("top_k", "top_p", "min_p", "typical_p")
    if hidden := [f"{k}={v}" for k, v in defaults.items() if k not in (*decoding, *sampling)]:
        yield f"The server's own defaults also applied: {', '.join(hidden)}."
    elif ours and ours.server is not None and "file" not in ours.server:  # only llama.cpp tells
        yield "Any penalty that the server applies by default is part of this baseline."


def _degenerate(result: _Result) -> Iterator[str]:
    """A remedy can lower the stuck rate by ending a reply, and a model by padding a list."""
    if (share := result.share("degenerate_rate")) > result.share("stuck_rate"):
        yield f"With lists padded with copies and repairs that failed, that is {percent(share)}."


def _derailed(result: _Result) -> Iterator[str]:
    if garbage := result.share("garbage_rate"):
        yield explain(f"{percent(garbage)} of the replies", "garbage")
    if (others := result.share("derailed") - garbage) > ROUNDING:
        yield explain(f"{percent(others)} of the replies", "past_end_token")


def _gain_and_costs(base: _Result, best: _Result, variants: Sequence[_Result]) -> Iterator[str]:
    how_many = "the most" if len(variants) > 1 else "more"
    interval = span(best.gain.interval() or (-1, 1), points)
    yield (
        f"The variant {best.row.variant} gives {how_many} usable replies: "
        f"{percent(best.usable.value)}, up {100 * best.gain.estimate:.0f} points "
        f"({CONFIDENCE}{interval}), with {percent(best.share('stuck_rate'))} stuck."
    )
    yield from _degenerate(best)
    yield from _derailed(best)
    if base.share("tokens") and best.share("tokens"):
        more = best.share("tokens") / base.share("tokens") - 1
        yield f"It spends {abs(more):.0%} {'more' if more > 0 else 'fewer'} tokens."
    each = {result.row.variant: (result.usable, result.gain) for result in variants}
    yield from describe_side_effects((best.usable, best.gain), each)
    main = {c: cell for c, cell in best.row.cells.items() if c.table is Table.MAIN and c.is_cost}
    if worse := [column.title for column, cell in main.items() if cell.direction == "worse"]:
        yield f"It is clearly worse on {', '.join(worse)}."
    elif main:
        yield f"No loss is shown on {', '.join(column.title for column in main)}."
    if not (base.share("wrong_rate") or best.share("wrong_rate")):
        yield "Neither failed a check. Where a prompt has none, usable means only ending well."


def _certainty(best: _Result, variants: Sequence[_Result]) -> Iterator[str]:
    p_value = holm([result.gain.p_value for result in variants])[variants.index(best)]
    allowing = f", allowing for {len(variants)} variants" * (len(variants) > 1)
    stated = f"p {'< 0.001' if p_value < 0.001 else f'= {p_value:.2g}'}{allowing}"
    if p_value >= ALPHA or (best.gain.interval() or (0, 0))[0] <= 0:
        needed = prompts_needed(best.gain, _prompts(best.usable), ALPHA / len(variants))
        yield f"The sample is too small to tell this gain from chance ({stated})."
        yield f"If it is real, about {needed:,} prompts would show it 4 times in 5."
        return
    yield f"The sample is large enough to tell this gain from chance ({stated})."
    others = (result for result in variants if result is not best)
    if close := [s for s in others if compare(s.usable, best.usable).p_value >= ALPHA]:
        yield f"It cannot tell it from {' or '.join(result.row.variant for result in close)}."


def prompts_needed(change: Change, prompts: int, alpha: float) -> int:
    """The number of prompts at which a true change like this one is found with 80% power."""
    if change.evidence is None:
        return 4 * prompts
    # At this growth the expected result is just significant, which is a power of one half.
    growth = boundary(lambda g: change.p_value_with(g) < alpha, _MOST_GROWTH, 1.0)
    z = NormalDist().inv_cdf
    return _rounded_up(prompts * growth * (1 + z(_POWER) / z(1 - alpha / 2)) ** 2)


def _precision(base: _Result) -> str:
    """How many prompts it takes to measure the share of stuck replies."""
    stuck = base.cells["stuck_rate"].measure
    low, high = stuck.interval or (0, 1)
    share = stuck.value
    if max(share - low, high - share) <= _MARGIN:
        return "The sample is large enough to give the share of stuck replies within 5 points."
    needed = _trials_for(share, _MARGIN)
    if 0 < share < 1:  # several samples of a prompt are worth more than one independent reply
        worth = _trials_for(share, max(share - low, high - share)) / _prompts(stuck)
        needed /= max(worth, 1.0)
    return (
        f"About {_rounded_up(needed):,} prompts would give the share of stuck replies "
        "within 5 points."
    )


def _trials_for(share: float, margin: float) -> float:
    """The sample size at which both ends of Wilson's interval lie within `margin` of `share`."""
    nearer = min(share, 1 - share)
    end = nearer + margin  # the farther end lies towards one half
    return Z95**2 * end * (1 - end) / margin**2


def _prompts(measure: Measure) -> int:
    if measure.series:
        return int(measure.series.clusters.max()) + 1
    return max((measure.size or 1) // measure.entry.samples_each, 1)


def _rounded_up(count: float) -> int:
    """To two significant digits, since it is only a rough estimate."""
    unit = 10 ** max(int(math.log10(count)) - 1, 0)
    return int(math.ceil(count / unit) * unit)
