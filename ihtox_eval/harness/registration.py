"""Makes our models and tasks known to lm-eval 0.4.13, which loads no plugins.

A .pth file calls `install_hook` at the start of every Python program, so this module imports
only what the interpreter has loaded already.
"""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would cost more than the whole hook
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

MODEL_NAME = "ihtox-descaled"
SERVED_NAME = "ihtox-served"
LM_EVAL_VERSION = "0.4.13"
"""The one that we test. lm-eval restructures in patch releases, and we patch its insides."""
_MODELS = {MODEL_NAME: "descaled:DescaledLM", SERVED_NAME: "served:ServedLM"}


def _add_model(_: "ModuleType") -> None:
    # Only after lm_eval.models: lm-eval skips its own models if the registry is not empty.
    from lm_eval.api.registry import model_registry

    for name, place in _MODELS.items():
        if name not in model_registry:
            model_registry.register(name, target=f"ihtox_eval.model_wrappers.{place}")


def _add_tasks(module: "ModuleType") -> None:
    import functools
    import importlib.resources
    import inspect

    from ihtox_eval.harness import task_index

    stock_init = module.TaskManager.__init__
    if hasattr(stock_init, "adds_ihtox_tasks"):
        return

    signature = inspect.signature(stock_init)

    @functools.wraps(stock_init)
    def init(self: "Any", *args: "Any", **kwargs: "Any") -> None:
        options = signature.bind(self, *args, **kwargs).arguments
        del options["self"]
        ours, given = (
            str(importlib.resources.files("ihtox_eval.tasks")),
            options.get("include_path"),
        )
        given = given if isinstance(given, list | tuple) else [given]
        # Ours go first, so that a user's task of the same name wins.
        options["include_path"] = [ours, *(path for path in given if path and str(path) != ours)]
        # A user's folder may replace stock tasks, which lm-eval warns of as it indexes them.
        if options.get("include_defaults", True) and options["include_path"] == [ours]:
            stock_init(self, **options | {"include_defaults": False})
            task_index.defer_index(self, functools.partial(stock_init, **options))
        else:
            stock_init(self, **options)

    task_index.patch_task_manager(module.TaskManager)
    vars(init)["adds_ihtox_tasks"] = True
    module.TaskManager.__init__ = init


def _add_engines(module: "ModuleType") -> None:
    """lm-eval never shows a task its model, and ours must know it to be measured rightly."""
    import functools
    import inspect

    stock = module.evaluate
    if hasattr(stock, "adds_ihtox_engines"):
        return

    @functools.wraps(stock)
    def evaluate(*args: "Any", **kwargs: "Any") -> "Any":
        if "ihtox_eval.tasks.adapter" not in sys.modules:  # no task of ours was loaded
            return stock(*args, **kwargs)
        from ihtox_eval.harness.evaluate import evaluate_ours

        return evaluate_ours(stock, **inspect.signature(stock).bind(*args, **kwargs).arguments)

    vars(evaluate)["adds_ihtox_engines"] = True
    vars(module)["evaluate"] = evaluate


_AFTER_IMPORT = {
    "lm_eval.models": _add_model,
    "lm_eval.tasks.manager": _add_tasks,
    "lm_eval.evaluator": _add_engines,
}


def _spec_with_step(
    name: str, path: "Sequence[str] | None", step: "Callable[[ModuleType], None]"
) -> "ModuleSpec | None":
    """The module's usual spec, which runs `step` as soon as the module has been executed."""
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec(name, path)
    if spec is None or spec.loader is None:
        return None
    execute = spec.loader.exec_module

    def execute_then_step(module: "ModuleType") -> None:
        execute(module)
        step(module)

    vars(spec.loader)["exec_module"] = execute_then_step
    return spec


def why_not_supported() -> str | None:
    """What is wrong with the installed lm-eval, if anything."""
    from importlib.metadata import PackageNotFoundError, version

    try:
        found = version("lm-eval")
    except PackageNotFoundError:
        found = "of an unknown version"
    if found == LM_EVAL_VERSION:
        return None
    return (
        f"ihtox-eval works with lm-eval {LM_EVAL_VERSION}, and this is lm-eval {found}. "
        f"For its models and tasks, run: pip install lm-eval=={LM_EVAL_VERSION}"
    )


class _PostImportFinder:
    _is_active: bool | None = None  # decided when lm-eval is first imported

    def find_spec(self, name: str, path: "Sequence[str] | None", *_: object) -> "ModuleSpec | None":
        if name not in _AFTER_IMPORT:
            return None
        if self._is_active is None:
            self._is_active = not (problem := why_not_supported())
            if problem:  # lm-eval itself must go on working
                print(f"{problem}. Until then it leaves lm-eval alone.", file=sys.stderr)
        return _spec_with_step(name, path, _AFTER_IMPORT[name]) if self._is_active else None


def install_hook() -> None:
    """Register when lm-eval is imported, unless IHTOX_NO_AUTOREGISTER is set."""
    wanted = os.environ.get("IHTOX_NO_AUTOREGISTER", "0") in ("", "0")
    if wanted and not any(isinstance(finder, _PostImportFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _PostImportFinder())


def register() -> None:
    """Register the model and tasks now, where .pth files are not read. Safe to call twice."""
    import importlib

    from ihtox_eval.errors import InputError

    if problem := why_not_supported():
        raise InputError(problem)
    for name, step in _AFTER_IMPORT.items():
        step(importlib.import_module(name))
