"""Tables of classes that have one file each, such as the remedies and the engines."""

import importlib
import inspect
from typing import Any


def one_class_each(base: type, *names: str) -> dict[str, Any]:
    """By name, the subclass of `base` that each of these modules beside its own defines."""
    package = base.__module__.rpartition(".")[0]
    modules = {name: importlib.import_module(f"{package}.{name}") for name in names}
    return {
        name: found
        for name, module in modules.items()
        for _, found in inspect.getmembers(module, inspect.isclass)
        if issubclass(found, base) and found.__module__ == module.__name__
    }
