"""The verdict in words: how often a model gets stuck, which variant is best, how sure that is."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from statistics import NormalDist

from ihtox_eval.estimates.intervals import ALPHA, ROUNDING, Z95, boundary
from ihtox_eval.messages import printable
from ihtox_eval.render.columns import Column
from ihtox_eval.render.contests import Contest, Result, contests
from ihtox_eval.render.deploy_snippet import decoding_of, setting_to_paste
from ihtox_eval.render.display import CONFIDENCE, counted, listed, percent, points, span
from ihtox_eval.render.ranking import Row
from ihtox_eval.render.side_effects import describe_side_effects
from ihtox_eval.render.tables import markdown_text
from ihtox_eval.results.stats.measures import Change
from ihtox_eval.results.tuning import Advice
from ihtox_eval.text.derailing import explain

_POWER = 0.8
_MARGIN = 0.05  # we say how many prompts give the stuck rate within this margin
_MANY_CUT_OFF = 0.2
_MOST_GROWTH = 1e6


def advise(
    columns: Sequence[Column], rows: Sequence[Row], if_alone: str = "No remedy was compared."
) -> list[Advice]:
    """For each baseline. `if_alone` says why one has no variant beside it."""
    return [_advice(contest, if_alone) for contest in contests(columns, rows)]


def verdict_lines(
    verdict: Sequence[Advice], form: Callable[[str], str] = markdown_text
) -> Iterator[str]:
    """The paragraphs in this form, and each setting as an indented block."""
    for advice in verdict:
        for paragraph in advice.paragraphs:
            yield from (form(paragraph), "")
        if advice.setting:
            yield from (textwrap.indent(printable(advice.setting), "    "), "")


def _advice(contest: Contest, if_alone: str) -> Advice:
    base, variants = contest.base, contest.variants
    paragraphs = [" ".join([*_baseline(base), *_against_reference(base)])]
    if contest.failed:
        unfinished = (
            f"{contest.failed} requests failed and count in no figure. Run the command again"
        )
        return Advice([*paragraphs, f"{unfinished} before you choose a variant."])
    if not variants:
        return Advice([*paragraphs, f"{if_alone} {_precision(base)}"])
    if (best := contest.best).gain.estimate <= ROUNDING:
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
    paragraphs += [" ".join(_gain_and_costs(contest)), " ".join(_certainty(contest))]
    if pasted := setting_to_paste(best.usable.entry):
        return Advice([*paragraphs, pasted[0]], pasted[1])
    return Advice(paragraphs)


def _baseline(base: Result) -> Iterator[str]:
    stuck, entry = base.cells["stuck_rate"].measure, base.usable.entry
    decoding = decoding_of(entry)
    how = f"at temperature {decoding['temperature']}" if decoding.get("temperature") else "greedily"
    interval = span(stuck.interval or (0, 1), percent)
    replies, prompts = counted(stuck.size or 0, "reply", "replies"), base.prompts
    yield (
        f"{base.row.run.model} gets stuck in {percent(stuck.value)} of {replies} "
        f"({CONFIDENCE}{interval}), on {counted(prompts, 'prompt')} "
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
    yield from _declined(base)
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


def _against_reference(base: Result) -> Iterator[str]:
    for metric, name in (("usable", "usable"), ("stuck_rate", "stuck")):
        if (cell := base.cells[metric]).change and cell.baseline and cell.is_build:
            interval = span(cell.change.interval(), points)
            yield (
                f"Against {cell.baseline.model}, its share of {name} replies changes by "
                f"{points(cell.change.estimate)} points ({CONFIDENCE}{interval}; {cell.stated_p})."
            )


def _degenerate(result: Result) -> Iterator[str]:
    """A remedy can lower the stuck rate by ending a reply, and a model by padding a list."""
    if (share := result.share("degenerate_rate")) > result.share("stuck_rate"):
        yield f"With lists padded with copies and repairs that failed, that is {percent(share)}."


def _declined(result: Result) -> Iterator[str]:
    if share := result.share("declined"):
        yield f"{percent(share)} of all replies count as usable because they admit a shortfall."


def _derailed(result: Result) -> Iterator[str]:
    if garbage := result.share("garbage_rate"):
        yield explain(f"{percent(garbage)} of the replies", "garbage")
    if (others := result.share("derailed") - garbage) > ROUNDING:
        yield explain(f"{percent(others)} of the replies", "past_end_token")


def _gain_and_costs(contest: Contest) -> Iterator[str]:
    base, best, variants = contest.base, contest.best, contest.variants
    how_many = "the most" if len(variants) > 1 else "more"
    opening = f"The variant {best.row.variant} gives {how_many} usable replies:"
    if len(contest.tied) > 1:
        names = listed([result.row.variant for result in contest.tied])
        yield f"The variants {names} tie for the most usable replies."
        opening = f"Of these, {best.row.variant} {contest.tie_break or 'comes first'}. It gives"
    interval = span(best.gain.interval() or (-1, 1), points)
    yield (
        f"{opening} "
        f"{percent(best.usable.value)}, up {100 * best.gain.estimate:.0f} points "
        f"({CONFIDENCE}{interval}), with {percent(best.share('stuck_rate'))} stuck."
    )
    yield from _degenerate(best)
    yield from _declined(best)
    yield from _derailed(best)
    if base.share("tokens") and best.share("tokens"):
        more = best.share("tokens") / base.share("tokens") - 1
        yield f"It spends {abs(more):.0%} {'more' if more > 0 else 'fewer'} tokens."
    each = {result.row.variant: (result.usable, result.gain) for result in variants}
    yield from describe_side_effects((best.usable, best.gain), each)
    main = best.costs
    if worse := [column.title for column, cell in main.items() if cell.direction == "worse"]:
        yield f"It is clearly worse on {', '.join(worse)}."
    elif main:
        yield f"No loss is shown on {', '.join(column.title for column in main)}."
    if not (base.share("wrong_rate") or best.share("wrong_rate")):
        yield "Neither failed a check. Where a prompt has none, usable means only ending well."


def _certainty(contest: Contest) -> Iterator[str]:
    best = contest.best
    cell = best.cells["usable"]
    if not cell.is_clear:
        needed = prompts_needed(best.gain, best.prompts, ALPHA / cell.family)
        yield f"The sample is too small to tell this gain from chance ({cell.stated_p})."
        yield f"If it is real, about {needed:,} prompts would show it 4 times in 5."
        return
    yield f"The sample is large enough to tell this gain from chance ({cell.stated_p})."
    if close := [result.row.variant for result in contest.close]:
        yield f"It cannot tell it from {listed(close, 'or')}."


def prompts_needed(change: Change, prompts: int, alpha: float) -> int:
    """The number of prompts at which a true change like this one is found with 80% power."""
    if change.evidence is None:
        return 4 * prompts
    # At this growth the expected result is just significant, which is a power of one half.
    growth = boundary(lambda g: change.p_value_with(g) < alpha, _MOST_GROWTH, 1.0)
    z = NormalDist().inv_cdf
    return _rounded_up(prompts * growth * (1 + z(_POWER) / z(1 - alpha / 2)) ** 2)


def _precision(base: Result) -> str:
    """How many prompts it takes to measure the share of stuck replies."""
    stuck = base.cells["stuck_rate"].measure
    low, high = stuck.interval or (0, 1)
    share = stuck.value
    if max(share - low, high - share) <= _MARGIN:
        return "The sample is large enough to give the share of stuck replies within 5 points."
    needed = _trials_for(share, _MARGIN)
    if 0 < share < 1:  # several samples of a prompt are worth more than one independent reply
        worth = _trials_for(share, max(share - low, high - share)) / base.prompts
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


def _rounded_up(count: float) -> int:
    """To two significant digits, since it is only a rough estimate."""
    unit = 10 ** max(int(math.log10(count)) - 1, 0)
    return int(math.ceil(count / unit) * unit)
