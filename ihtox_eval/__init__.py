"""Does a language model loop, why, and what does a fix cost?"""

# Every Python program in the environment imports this file through the .pth hook: keep it light.
from ihtox_eval.harness.registration import register as register

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ihtox_eval.errors import InputError as InputError
    from ihtox_eval.errors import StuckError as StuckError
    from ihtox_eval.harness.find_heads import find_heads as find_heads
    from ihtox_eval.remedies.variant import Variant as Variant
    from ihtox_eval.render.report import write_report as write_report
    from ihtox_eval.results.gate import gate as gate
    from ihtox_eval.scanner.scan import scan as scan
    from ihtox_eval.shipping import descaled as descaled
    from ihtox_eval.shipping import guarded as guarded
    from ihtox_eval.suite.run import run_suite as run_suite
    from ihtox_eval.suite.trace import run_trace as run_trace
    from ihtox_eval.suite.tuning.run import tune as tune
    from ihtox_eval.suite.variants import read_variants as read_variants
    from ihtox_eval.text.loops import analyze as analyze
    from ihtox_eval.text.replies import Reply as Reply
    from ihtox_eval.text.watching import Stuck as Stuck
    from ihtox_eval.text.watching import Watcher as Watcher
    from ihtox_eval.text.watching import watch as watch
    from ihtox_eval.text.watching import watch_conversation as watch_conversation

_HOMES = {
    "InputError": "errors",
    "Reply": "text.replies",
    "Stuck": "text.watching",
    "StuckError": "errors",
    "Variant": "remedies.variant",
    "Watcher": "text.watching",
    "analyze": "text.loops",
    "descaled": "shipping",
    "find_heads": "harness.find_heads",
    "gate": "results.gate",
    "guarded": "shipping",
    "read_variants": "suite.variants",
    "register": "harness.registration",
    "run_suite": "suite.run",
    "run_trace": "suite.trace",
    "scan": "scanner.scan",
    "tune": "suite.tuning.run",
    "watch": "text.watching",
    "watch_conversation": "text.watching",
    "write_report": "render.report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    """Each name is imported when it is first used, so `scan` does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    from ihtox_eval.errors import naming_missing_install

    with naming_missing_install(name):
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
