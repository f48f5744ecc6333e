"""The verdict in words: how often a model gets stuck, which variant is best, how sure that is."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

from ihtox_eval.estimates.intervals import ALPHA, Z95, boundary, holm
from ihtox_eval.render.changes import describe_changes
from ihtox_eval.render.columns import Column, Table
from ihtox_eval.render.deploy_snippet import decoding_of, setting_to_paste
from ihtox_eval.render.display import markdown_text, printable
from ihtox_eval.render.ranking import Cell, Row
from ihtox_eval.results.stats.measures import Change, Measure, compare
from ihtox_eval.results.tuning import Advice

_POWER = 0.8
_WORTH_KNOWING = 0.05  # the margin for which we say how many prompts it takes
_MANY_CUT_OFF = 0.2
_MOST_GROWTH = 1e6


class _Side(NamedTuple):
    row: Row
    cells: dict[str, Cell]  # of one task, by metric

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
    sides = [
        _Side(row, {c.metric: cell for c, cell in row.cells.items() if c.task == task})
        for row in rows
        for _, task in tasks[:1]
    ]
    needed = {"usable", "stuck_rate"}
    sides = [s for s in sides if s.cells.keys() >= needed and s.usable.is_number]
    bases = [s for s in sides if s.row.run.is_baseline and not s.cells["usable"].change]
    return [_advice(base, sides, if_alone) for base in bases]


def verdict_lines(
    verdict: Sequence[Advice], form: Callable[[str], str] = markdown_text
) -> Iterator[str]:
    """The paragraphs in this form, and each setting as an indented block."""
    for advice in verdict:
        for paragraph in advice.paragraphs:
            yield from (form(paragraph), "")
        if advice.setting:
            yield from (textwrap.indent(printable(advice.setting), "    "), "")


def _advice(base: _Side, sides: Sequence[_Side], if_alone: str) -> Advice:
    paragraphs = [" ".join(_baseline(base))]
    others = [side for side in sides if not side.row.run.is_baseline]
    rivals = [s for s in others if (c := s.cells["usable"].change) and c.baseline is base.usable]
    mine = [base, *(s for s in others if s.row.run.model == base.row.run.model)]
    if failed := sum(side.usable.entry.failures for side in mine):
        unfinished = f"{failed} requests failed and count in no figure. Run the command again"
        return Advice([*paragraphs, f"{unfinished} before you choose a variant."])
    if not rivals:
        return Advice([*paragraphs, f"{if_alone} {_precision(base)}"])
    # Of equals, the one that loops least.
    best = max(rivals, key=lambda side: (round(side.usable.value, 9), -side.looping))
    if best.gain.estimate <= 1e-9:
        most = max((side.gain.interval() or (0, 1))[1] for side in rivals)
        none = "No variant gives" if len(rivals) > 1 else f"The variant {best.row.variant} gives no"
        return Advice(
            [
                *paragraphs,
                f"{none} more usable replies than the baseline, so change nothing on this "
                f"evidence. It rules out gains above {math.ceil(100 * max(most, 0))} points. "
                + _precision(base),
            ]
        )
    gain = _gain_and_costs(base, best, rivals)
    paragraphs += [" ".join(gain), " ".join(_certainty(best, rivals))]
    if pasted := setting_to_paste(best.usable.entry):
        return Advice([*paragraphs, pasted[0]], pasted[1])
    return Advice(paragraphs)


def _baseline(base: _Side) -> Iterator[str]:
    stuck, entry = base.cells["stuck_rate"].measure, base.usable.entry
    decoding = decoding_of(entry)
    how = f"at temperature {decoding['temperature']}" if decoding.get("temperature") else "greedily"
    low, high = stuck.interval or (0, 1)
    replies, prompts = stuck.size or 0, _prompts(stuck)
    yield (
        f"{base.row.run.model} gets stuck in {_percent(stuck.value)} of {replies} replies "
        f"(95% interval {_percent(low)} to {_percent(high)}), on {prompts} prompts "
        f"of {entry.name}, decoded {how} for up to {decoding.get('max_gen_toks')} tokens."
    )
    yield from _degenerate(base)
    kinds = {"cut_off_rate": "cut off", "empty_rate": "empty", "wrong_rate": "fail a check"}
    rest = [f"{_percent(share)} {word}" for m, word in kinds.items() if (share := base.share(m))]
    yield f"{_percent(base.usable.value)} are usable" + (f" ({', '.join(rest)})." if rest else ".")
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


def _degenerate(side: _Side) -> Iterator[str]:
    """A remedy can lower the stuck rate by ending a reply, and a model by padding a list."""
    if (share := side.share("degenerate_rate")) > side.share("stuck_rate"):
        yield f"With lists padded with copies and repairs that failed, that is {_percent(share)}."


def _gain_and_costs(base: _Side, best: _Side, rivals: Sequence[_Side]) -> Iterator[str]:
    how_many = "the most" if len(rivals) > 1 else "more"
    low, high = best.gain.interval() or (-1, 1)
    yield (
        f"The variant {best.row.variant} gives {how_many} usable replies: "
        f"{_percent(best.usable.value)}, up {100 * best.gain.estimate:.0f} points (95% interval "
        f"{100 * low:+z.0f} to {100 * high:+z.0f}), "
        f"with {_percent(best.share('stuck_rate'))} stuck."
    )
    yield from _degenerate(best)
    if base.share("tokens") and best.share("tokens"):
        more = best.share("tokens") / base.share("tokens") - 1
        yield f"It spends {abs(more):.0%} {'more' if more > 0 else 'fewer'} tokens."
    each = {side.row.variant: (side.usable, side.gain) for side in rivals}
    yield from describe_changes((best.usable, best.gain), each)
    main = {c: cell for c, cell in best.row.cells.items() if c.table is Table.MAIN and c.is_cost}
    if worse := [column.title for column, cell in main.items() if cell.direction == "worse"]:
        yield f"It is clearly worse on {', '.join(worse)}."
    elif main:
        yield f"No loss is shown on {', '.join(column.title for column in main)}."
    if not (base.share("wrong_rate") or best.share("wrong_rate")):
        yield "Neither failed a check. Where a prompt has none, usable means only ending well."


def _certainty(best: _Side, rivals: Sequence[_Side]) -> Iterator[str]:
    p_value = holm([side.gain.p_value for side in rivals])[rivals.index(best)]
    allowing = f", allowing for {len(rivals)} variants" * (len(rivals) > 1)
    stated = f"p {'< 0.001' if p_value < 0.001 else f'= {p_value:.2g}'}{allowing}"
    if p_value >= ALPHA or (best.gain.interval() or (0, 0))[0] <= 0:
        needed = prompts_needed(best.gain, _prompts(best.usable), ALPHA / len(rivals))
        yield f"The sample is too small to tell this gain from chance ({stated})."
        yield f"If it is real, about {needed:,} prompts would show it 4 times in 5."
        return
    yield f"The sample is large enough to tell this gain from chance ({stated})."
    others = (side for side in rivals if side is not best)
    if close := [s for s in others if compare(s.usable, best.usable).p_value >= ALPHA]:
        yield f"It cannot tell it from {' or '.join(side.row.variant for side in close)}."


def prompts_needed(change: Change, prompts: int, alpha: float) -> int:
    """With which a true change like this one is significant at `alpha` in most runs."""
    if change.evidence is None:
        return 4 * prompts
    # At this growth the expected result is just significant, which is a power of one half.
    growth = boundary(lambda g: change.p_value_with(g) < alpha, _MOST_GROWTH, 1.0)
    z = NormalDist().inv_cdf
    return _rounded_up(prompts * growth * (1 + z(_POWER) / z(1 - alpha / 2)) ** 2)


def _precision(base: _Side) -> str:
    """By the share of stuck replies."""
    stuck = base.cells["stuck_rate"].measure
    low, high = stuck.interval or (0, 1)
    share = stuck.value
    if max(share - low, high - share) <= _WORTH_KNOWING:
        return "The sample is large enough to give the share of stuck replies within 5 points."
    needed = _trials_for(share, _WORTH_KNOWING)
    if 0 < share < 1:  # several samples of a prompt are worth more than one independent reply
        worth = _trials_for(share, max(share - low, high - share)) / _prompts(stuck)
        needed /= max(worth, 1.0)
    return (
        f"About {_rounded_up(needed):,} prompts would give the share of stuck replies "
        "within 5 points."
    )


def _trials_for(share: float, margin: float) -> float:
    """With so many, both ends of Wilson's interval lie within `margin` of `share`."""
    nearer = min(share, 1 - share)
    end = nearer + margin  # the farther end lies towards one half
    return Z95**2 * end * (1 - end) / margin**2


def _prompts(measure: Measure) -> int:
    if measure.series:
        return int(measure.series.clusters.max()) + 1
    return max((measure.size or 1) // measure.entry.samples_each, 1)


def _rounded_up(count: float) -> int:
    """To two digits: more would feign precision."""
    unit = 10 ** max(int(math.log10(count)) - 1, 0)
    return int(math.ceil(count / unit) * unit)


def _percent(share: float) -> str:
    """Never 0% for some, or 100% for nearly all."""
    return f"{share:.0%}" if 0.01 <= share <= 0.99 or share in (0, 1) else f"{share:.2%}"
