"""Numbers, shares and intervals as people read them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ihtox_eval.estimates.intervals import Estimate, Interval

if TYPE_CHECKING:  # a scan need not load what reads stored runs
    from ihtox_eval.results.stats.measures import Change, Measure

Style = Callable[[float], str]
CONFIDENCE = "95% interval "
_MOST_FOR_WHOLE_PERCENT = 200


def number(value: float, like: float | None = None) -> str:
    """With the precision that suits `like`, so that a figure and its interval agree."""
    size = abs(value if like is None else like)
    if abs(value) >= 1e7:
        return f"{value:.2e}"
    digits = 3 if size < 10 else 2 if size < 100 else 0
    return f"{value:z,.{digits}f}"


def number_like(value: float) -> Style:
    return partial(number, like=value)


def percent(share: float, digits: int = 0) -> str:
    """With two more digits where it might otherwise read 0% for some, or 100% for nearly all."""
    is_extreme = 0 < round(min(share, 1 - share), 12) < 0.01 / 10**digits
    return f"{share:z.{digits + 2 * is_extreme}%}"


def points(change: float, digits: int = 0) -> str:
    """The change of a share, in percentage points."""
    return f"{100 * change:+z.{digits}f}"


def signed(change: float, *, baseline: float, relative: bool) -> str:
    """A change with its sign: in per cent if it is relative, else as precise as its baseline."""
    if relative:
        text = f"{change:z,.1%}" if change < 1e4 else f"{100 * change:.1e}%"
    else:
        text = number(change, like=baseline)
    if abs(change) > 1e-6 and not text.strip("0.%"):  # it must not be rounded to zero
        text = f"{100 * change:.1g}%" if relative else f"{change:.1g}"
    return text if text.startswith("-") or not text.strip("0.%") else f"+{text}"


def value_style(measure: "Measure", is_fine: bool = False) -> Style:
    """Per cent for a share, and otherwise as many digits as its value deserves.

    The share of a small sample is rounded to whole per cent, unless `is_fine`.
    """
    if measure.metric.is_share:
        return partial(percent, digits=_share_digits(measure, is_fine))
    return number_like(_like(measure))


def change_style(change: "Change", is_fine: bool = False) -> Style:
    """For a share, in points; `change_unit` names them."""
    if change.baseline.metric.is_share:
        return partial(_unrounded_points, digits=_share_digits(change.baseline, is_fine))
    return partial(signed, baseline=_like(change.baseline), relative=change.relative)


def change_unit(change: "Change") -> str:
    return " points" if change.baseline.metric.is_share else ""


def _like(measure: "Measure") -> float:
    """A value with the precision that suits it: a mean length needs no decimals."""
    return 100 if measure.metric.name in ("tokens", "length", "answer_length") else measure.value


def _share_digits(measure: "Measure", is_fine: bool) -> int:
    return 1 if is_fine or not 0 < (measure.size or 0) <= _MOST_FOR_WHOLE_PERCENT else 0


def _unrounded_points(change: float, digits: int) -> str:
    if float(text := points(change, digits)):
        return text
    return f"{100 * change:+.1g}" if abs(change) > 1e-6 else "0"


def p_value(p: float, among: int = 1, noun: str = "variants") -> str:
    """`among` counts the comparisons that `p` has been corrected for."""
    allowing = f", allowing for {among} {noun}" * (among > 1)
    return f"p {'< 0.001' if p < 0.001 else f'= {p:.2g}'}{allowing}"


def span(interval: Interval | None, style: Style) -> str:
    return " to ".join(map(style, interval)) if interval else "no interval"


def with_interval(value: float, interval: Interval | None, style: Style, label: str = "") -> str:
    """Such as "12% (8% to 19%)". `label` stands first in the brackets."""
    return f"{style(value)} ({label}{span(interval, style)})"


def change_with_interval(change: "Change", is_fine: bool = False) -> str:
    style = change_style(change, is_fine)
    return f"{style(change.estimate)}{change_unit(change)} ({span(change.interval(), style)})"


def shown(estimate: Estimate | None, style: Style | None = None) -> str:
    """With its interval, if it has one."""
    if estimate is None:
        return "none"
    value, interval, style = estimate.value, estimate.interval, style or number_like(estimate.value)
    return with_interval(value, interval, style) if interval else style(value)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], word: str = "and") -> str:
    """Such as "a, b and c"."""
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def excerpt(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
