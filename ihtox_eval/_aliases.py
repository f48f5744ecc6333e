"""Import paths of earlier releases, which lead to the modules' present places.

Every Python program in the environment imports this file through the .pth hook: keep it light.
"""

import sys

from ihtox_eval._registration import spec_with_step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

MOVED = {
    "data": "io.data",
    "descaling": "",
    "descaling.applying": "shipping",
    "descaling.clocks": "remedies.clocks",
    "descaling.decoding": "forward.decoding",
    "descaling.following": "forward.following",
    "descaling.guessing": "forward.guessing",
    "descaling.hooks": "forward.hooks",
    "descaling.penalties": "remedies.penalties",
    "descaling.scoring": "forward.scoring",
    "descaling.settings": "remedies.settings",
    "descaling.variant": "remedies.variant",
    "files": "io.files",
    "heads.anatomy": "forward.anatomy",
    "heads.names": "head_names",
    "model_wrappers.gating": "engines.tally",
    "model_wrappers.generation": "engines.generation",
    "model_wrappers.jobs": "engines.jobs",
    "results.aggregations": "results.stats.aggregations",
    "results.answers": "results.render.answers",
    "results.bootstrap": "results.stats.jackknife",
    "results.columns": "results.render.columns",
    "results.comparability": "results.stats.comparability",
    "results.display": "results.render.display",
    "results.entries": "results.runs.entries",
    "results.examples": "results.render.examples",
    "results.figures": "results.render.figures",
    "results.intervals": "results.stats.intervals",
    "results.ladders": "results.runs.ladders",
    "results.leaderboard": "results.render.leaderboard",
    "results.measures": "results.stats.measures",
    "results.model_arguments": "results.runs.model_arguments",
    "results.naming": "results.render.naming",
    "results.page": "results.render.page",
    "results.rows": "results.runs.rows",
    "results.samples": "results.runs.samples",
    "results.series": "results.stats.series",
    "results.source": "results.runs.source",
    "results.standings": "results.render.standings",
    "results.transcripts": "results.runs.transcripts",
    "results.verdicts": "results.render.verdicts",
    "tasks.repetition.backend": "tasks.backend",
    "text.corpus.infinigram": "io.infinigram",
    "text.logs.scan": "scanning.scan",
    "text.reading": "io.reading",
    "text.tables": "io.tables",
    "tracing.removal": "tracing.exchanging",
}
"""Old name: new name, both below `ihtox_eval`. A package that is gone has "" as its new name."""

RENAMED = {
    "heads.headfile": {"Settings": "DetectionOptions"},
    "text.counting": {"Run": "Copies"},
    "text.periods": {"Run": "Stretch"},
    "tracing.tracefile": {"Settings": "TraceOptions"},
}
"""In modules that stay: each class's old name, and its new one."""

_ROOT = "ihtox_eval."


class _Aliases:
    """A finder and loader that gives the very module of the new name, not a second copy."""

    def find_spec(self, name: str, path: "Sequence[str] | None", *_: object) -> "ModuleSpec | None":
        if not name.startswith(_ROOT):
            return None
        from importlib.machinery import ModuleSpec

        old = name.removeprefix(_ROOT)
        if old in RENAMED:
            return spec_with_step(name, path, _add_old_names)
        return ModuleSpec(name, self) if old in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        from importlib import import_module

        if new := MOVED[module.__name__.removeprefix(_ROOT)]:
            sys.modules[module.__name__] = import_module(_ROOT + new)
        else:
            module.__path__ = []


def _add_old_names(module: "ModuleType") -> None:
    for old, new in RENAMED[module.__name__.removeprefix(_ROOT)].items():
        setattr(module, old, getattr(module, new))


def install_aliases() -> None:
    """Make the old paths importable."""
    sys.meta_path.insert(0, _Aliases())
