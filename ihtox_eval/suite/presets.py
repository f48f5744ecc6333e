"""Which tasks the suite runs, and how much of each."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

from ihtox_eval.errors import InputError
from ihtox_eval.io.data import WIKITEXT
from ihtox_eval.logs.prompt_files import PromptRow, read_prompts
from ihtox_eval.results.runs.repetition import REPETITION_GROUPS
from ihtox_eval.suite.decoding import Decoding

CODE_TASK = "humaneval_plus_evalplus"
CUSTOM_TASK = "loops_custom"


@dataclass(frozen=True)
class PromptFile:
    path: Path
    rows: Sequence[PromptRow] = field(compare=False)


@dataclass(frozen=True)
class Unit:
    """An lm-eval task or group: what is run, saved and resumed as one. None means as defined."""

    name: str
    # A document's stratum. The repetition tasks need none: any start of theirs is a fair subset.
    stratum: Callable[[dict[str, Any]], Any] | None = None
    twin: str | None = None  # a task with the same subjects, whose subsets it shares
    chat: bool = True  # whether a chat template suits it
    hub_id: str | None = None
    stock: str | None = None  # the folder of its definition among lm-eval's tasks
    documents: int | None = None
    budget: int | None = None
    shots: int | None = None
    # A task without a tuning split of its own lends every fourth turn of its documents to tuning.
    part: Literal["tune", "test"] | None = None
    turn: int = 4  # as many documents as it has kinds
    prompts: PromptFile | None = None  # the user's, which lend every second
    decoding: Decoding = field(default_factory=Decoding)

    @property
    def is_loops(self) -> bool:
        return self.name.startswith("loops_")

    @property
    def scores_text(self) -> bool:
        """Whether it needs log-likelihoods."""
        return not self.chat or self.name == "generated_text"

    @property
    def needs_whole_install(self) -> bool:
        """Its data comes through `datasets`, or EvalPlus scores it."""
        return self.hub_id is not None or self.name == CODE_TASK

    def holds(self, index: int) -> bool:
        is_lent = index % 2 == 0 if self.prompts else index // self.turn % 4 == 0
        return self.part is None or is_lent == (self.part == "tune")


def _exam(doc: dict[str, Any]) -> str:
    """An ARC id starts with the name of the exam that the question comes from."""
    return re.split(r"[_\d]", doc["id"])[0]


def _family_and_level(doc: dict[str, Any]) -> str:
    return f"{doc['kind']} {doc['level']}"


def _size(doc: dict[str, Any]) -> int:
    return len(doc["page"])


_OTHER_UNITS = [
    Unit("loops_checked", itemgetter("kind")),
    Unit("loops_hard", _family_and_level),
    Unit("loops_harder", _family_and_level, twin="loops_hard"),
    Unit("loops_open", itemgetter("kind")),
    Unit("loops_wikitext", itemgetter("article"), hub_id=WIKITEXT),
    Unit("loops_asked", itemgetter("kind")),
    Unit("copy_fidelity", itemgetter("kind")),
    Unit("generated_text", itemgetter("kind")),
    Unit("wikitext", _size, chat=False, hub_id=WIKITEXT, stock="wikitext", turn=1),
    Unit("arc_challenge", _exam, chat=False, hub_id="allenai/ai2_arc", stock="arc"),
    Unit("mmlu_pro", itemgetter("src"), hub_id="TIGER-Lab/MMLU-Pro", stock="mmlu_pro"),
    Unit(CODE_TASK, lambda doc: len(doc["prompt"])),
]
_SIZES = tuple(2**power for power in range(1, 10))


@dataclass(frozen=True)
class _Preset:
    repetition_groups: tuple[str, ...]
    sizes: tuple[int, ...]  # the N of the repetition tasks
    cuts: dict[str, dict[str, Any]]  # by unit; "repetition" stands for every N


_PRESETS = {
    "quick": _Preset(
        REPETITION_GROUPS[:1],
        (4, 32, 512),
        {
            "repetition": {"documents": 4},
            "loops_checked": {"documents": 8, "budget": 192},
            "loops_hard": {"documents": 8, "budget": 128},
            "loops_harder": {"documents": 4, "budget": 192},
            "loops_open": {"documents": 8, "budget": 128},
            "loops_wikitext": {"documents": 8, "budget": 128},
            "loops_asked": {"documents": 6, "budget": 512},
            "copy_fidelity": {"documents": 8},
            "generated_text": {"documents": 6, "budget": 64},
            "wikitext": {"documents": 2},
            "arc_challenge": {"documents": 16},
            "mmlu_pro": {"documents": 14, "budget": 96, "shots": 1},
            CODE_TASK: {"documents": 4, "budget": 192},
        },
    ),
    # On test parts alone, so that `ihtox tune` and a later suite can share one folder.
    "small": _Preset(
        REPETITION_GROUPS[:1],
        (4, 32, 512),
        {
            "repetition": {"documents": 12, "part": "test"},
            "loops_checked": {"documents": 64, "budget": 512},
            "loops_harder": {"documents": 64},
            "loops_open": {"documents": 64},
            "loops_wikitext": {"documents": 32},
            "loops_asked": {"documents": 30},
            "copy_fidelity": {"documents": 48, "part": "test"},
            "generated_text": {"documents": 24},
            "wikitext": {"documents": 6, "part": "test"},
            "arc_challenge": {"documents": 200},
            "mmlu_pro": {"documents": 42, "budget": 256, "shots": 1},
            CODE_TASK: {"documents": 40, "budget": 320},
        },
    ),
    "standard": _Preset(REPETITION_GROUPS[:1], _SIZES, {"mmlu_pro": {"documents": 280}}),
    "full": _Preset(REPETITION_GROUPS, _SIZES, {}),
}


def choose_units(
    preset: str,
    names: Sequence[str] | None = None,
    prompts: Path | None = None,
    decoding: Decoding | None = None,
) -> list[Unit]:
    """The preset's units, or the named ones at its sizes. `prompts` take the preset's place."""
    if prompts is None and CUSTOM_TASK in (names or ()):
        raise InputError(f"{CUSTOM_TASK} needs a file of prompts. Add --prompts.")
    units = _built_in(preset, names and [name for name in names if name != CUSTOM_TASK])
    if prompts is not None:
        units = [Unit(CUSTOM_TASK, prompts=_read(prompts)), *(units if names else ())]
    if not units:
        raise InputError("No tasks given. Name some, or leave out --tasks.")
    if decoding and decoding.given:
        if not any(unit.is_loops for unit in units):
            raise InputError("Sampling and --max-tokens act on the loop tasks, and none is chosen.")
        return [replace(unit, decoding=decoding) if unit.is_loops else unit for unit in units]
    return units


def _read(path: Path) -> PromptFile:
    """Read now, so that a bad row shows before the wait for the model."""
    if str(path) == "-" or path.is_fifo():
        raise InputError("--prompts is read again on resuming, so it must be a file, not a pipe.")
    return PromptFile(path, read_prompts(path))


def _built_in(preset: str, names: Sequence[str] | None) -> list[Unit]:
    if preset not in _PRESETS:
        raise InputError(f"Unknown preset {preset!r}. Choose from {', '.join(_PRESETS)}.")
    chosen = _PRESETS[preset]
    known = {unit.name: [replace(unit, **chosen.cuts.get(unit.name, {}))] for unit in _OTHER_UNITS}
    for group in REPETITION_GROUPS:
        for n in _SIZES:
            name = group.replace("repetition", f"repetition_{n}")
            known[name] = [Unit(name, **chosen.cuts.get("repetition", {}))]
            known.setdefault(group, []).extend(known[name] if n in chosen.sizes else [])
    others = [unit.name for unit in _OTHER_UNITS]
    names = [*chosen.repetition_groups, *others] if names is None else names
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"The suite has no task {unknown[0]!r}. Choose from "
            f"{', '.join([*REPETITION_GROUPS, *others])}, or one N such as repetition_512_rare."
        )
    return list(dict.fromkeys(unit for name in names for unit in known[name]))


def tuning_unit(unit: Unit) -> Unit:
    """The same task on its tuning split, with half the documents."""
    documents = unit.documents and math.ceil(unit.documents / 2)
    if unit.is_loops and not unit.prompts:
        return replace(unit, name=f"{unit.name}_tune", documents=documents)
    return replace(unit, part="tune", documents=documents)
