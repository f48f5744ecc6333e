"""Noting what reaches a module during a pass."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from torch import nn

_Call = tuple[tuple[Any, ...], dict[str, Any]]


@contextlib.contextmanager
def recording(modules: Sequence[nn.Module]) -> Iterator[list[_Call]]:
    """The arguments of each call of `modules`, in order."""
    calls: list[_Call] = []
    with contextlib.ExitStack() as stack:
        for module in modules:
            stack.enter_context(
                module.register_forward_pre_hook(
                    lambda _, args, kwargs: calls.append((args, kwargs)), with_kwargs=True
                )
            )
        yield calls
