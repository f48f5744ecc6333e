"""What a scan finds. `ihtox scan --json` prints these fields."""

from dataclasses import dataclass, field

from ihtox_eval.estimates.intervals import Interval
from ihtox_eval.logs.sources import LogFormat
from ihtox_eval.text.derailing import Kind
from ihtox_eval.text.loops import LoopAnalysis
from ihtox_eval.text.watching import Stuck


@dataclass(frozen=True)
class Passage:
    """A loop in its place: what leads up to it, one copy, the other copies, and what follows.

    Each is shortened to a few hundred characters.
    """

    before: str = ""
    first: str = ""
    again: str = ""
    after: str = ""


@dataclass(frozen=True)
class Origin:
    """What finds a case in its log, beside the file and the line. Each where the log has it."""

    id: str | int | None = None
    number: int | None = None
    """The record's place in its file, from 1."""
    prompt: str = ""
    """Shortened to its start and its end."""


@dataclass(frozen=True)
class Case:
    """One output with a loop or a near-repeat. `excerpt` is the text at its onset."""

    line: int
    length: int
    excerpt: str
    analysis: LoopAnalysis
    file: str = ""
    stuck: bool = False
    passage: Passage = field(default_factory=Passage)
    origin: Origin = Origin()


@dataclass(frozen=True)
class StuckCase:
    """One stuck output, or the last turn of a conversation that cycles."""

    file: str
    line: int
    model: str | None
    verdict: Stuck
    passage: Passage
    origin: Origin = Origin()


@dataclass(frozen=True)
class DerailedCase:
    """One output that is garbage, or goes on past its end token. `excerpt` shows that."""

    file: str
    line: int
    kind: Kind
    reason: str
    excerpt: str
    origin: Origin = Origin()


@dataclass(frozen=True)
class Group:
    """The outputs that share a value in each field of `group_by`; None where they lack it."""

    values: tuple[str | None, ...]
    total: int
    stuck: int
    stuck_rate: float | None
    stuck_rate_interval: Interval | None
    looping: int
    failed: int
    stuck_cases: tuple[StuckCase, ...] = ()


@dataclass(frozen=True)
class Scan:
    """What a log holds. Rates are shares of the `total` outputs; `looping` counts exact loops."""

    format: LogFormat
    fields: tuple[str, ...]
    total: int
    looping: int
    loop_rate: float
    loop_rate_interval: Interval
    near_repeats: int
    near_repeat_rate: float
    wasted_share: float
    """The mean over outputs, as in the loop tasks."""
    empty: int
    """Empty outputs are part of `total`; missing ones and broken records are not."""
    without_output: int
    """Missing outputs and failed requests."""
    broken: int
    worst: tuple[Case, ...]
    stuck: int = 0
    """A conversation that cycles adds its last turn."""
    stuck_rate: float = 0.0
    stuck_rate_interval: Interval = (0.0, 1.0)
    stuck_inside: dict[str, int] = field(default_factory=dict)
    stuck_waste: float = 0.0
    """The share of all tokens or characters that come after the first copy of what is stuck."""
    stuck_waste_unit: str = "characters"
    """ "tokens" if the log gives a count for every output."""
    stuck_cases: tuple[StuckCase, ...] = ()
    derailed: int = 0
    """Outputs that end in garbage, or go on past their end token. Some may be stuck too."""
    derailed_kinds: dict[Kind, int] = field(default_factory=dict)
    derailed_cases: tuple[DerailedCase, ...] = ()
    cut_off: int = 0
    """Outputs that the token limit ended, and that are neither stuck nor derailed."""
    missing: int = 0
    """Requests with neither an output nor an error."""
    failed: int = 0
    """One of these is part of `total` only if what it had written before it failed is stuck."""
    conversations: int = 0
    """Those in which the model calls tools."""
    stuck_conversations: int = 0
    repeating_conversations: int = 0
    """Those with a cycle of calls at any turn, even if the user or the agent then broke it."""
    unchecked_for_cycles: int = 0
    """Outputs with tool calls whose earlier turns the log does not hold."""
    files: int = 1
    passed_over: tuple[str, ...] = ()
    """The files in folders that are no logs."""
    group_by: tuple[str, ...] = ()
    groups: tuple[Group, ...] = ()
    models: tuple[Group, ...] = ()
    """A group for each model, whatever `group_by` is."""
