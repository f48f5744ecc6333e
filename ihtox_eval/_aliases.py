"""Import paths of earlier releases, which lead to the modules' present places.

Every Python program in the environment imports this file through the .pth hook: keep it light.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

MOVED = {
    "descaling.penalties": "remedies.penalties",
    "descaling.settings": "remedies.settings",
    "descaling.variant": "remedies.variant",
    "tasks.repetition.backend": "tasks.backend",
}
"""Old name: new name, both below `ihtox_eval`. A package that is gone has "" as its new name."""

_ROOT = "ihtox_eval."


class _Aliases:
    """A finder and loader that gives the very module of the new name, not a second copy."""

    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        if not name.startswith(_ROOT):
            return None
        from importlib.machinery import ModuleSpec

        old = name.removeprefix(_ROOT)
        return ModuleSpec(name, self) if old in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        from importlib import import_module

        if new := MOVED[module.__name__.removeprefix(_ROOT)]:
            sys.modules[module.__name__] = import_module(_ROOT + new)
        else:
            module.__path__ = []


def install_aliases() -> None:
    """Make the old paths importable."""
    sys.meta_path.insert(0, _Aliases())
