"""Deferring lm-eval's index of its stock tasks, which takes longer than a small run of ours."""

import functools
from collections import UserDict
from collections.abc import Callable
from typing import Any

_LISTS = ("_all_tasks", "_all_subtasks", "_all_groups", "_all_tags")


class _OursFirst(UserDict[str, Any]):
    """Answers for our names at once. Any other use builds the whole index."""

    def __init__(self, ours: dict[str, Any], whole: Callable[[], dict[str, Any]]) -> None:
        self.ours, self._whole = ours, whole

    @functools.cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        return self._whole()

    def knows(self, name: object) -> bool:
        return "data" not in vars(self) and name in self.ours

    def __contains__(self, name: object) -> bool:
        return self.knows(name) or name in self.data

    def __getitem__(self, name: str) -> Any:
        return self.ours[name] if self.knows(name) else self.data[name]

    def copy(self) -> Any:
        return dict(self.data)


def defer_index(manager: Any, complete: Callable[[Any], None]) -> None:
    """For a manager that holds only our tasks. `complete` initializes one with all tasks."""
    for name in _LISTS:
        delattr(manager, name)
    manager._index = _OursFirst(manager._index, functools.partial(_whole, manager, complete))


def _whole(manager: Any, complete: Callable[[Any], None]) -> dict[str, Any]:
    complete(whole := object.__new__(type(manager)))
    vars(manager).update({name: getattr(whole, name) for name in ("_index", *_LISTS)})
    index: dict[str, Any] = whole._index
    return index


def patch_task_manager(kind: Any) -> None:
    """Let lm-eval's TaskManager work with a deferred index."""
    stock_match = kind.match_tasks

    @functools.wraps(stock_match)
    def match_tasks(self: Any, task_list: Any) -> list[str]:
        index, names = self._index, [task_list] if isinstance(task_list, str) else task_list
        if isinstance(index, _OursFirst) and all(map(index.knows, names)):
            return sorted(set(names))
        return list(stock_match(self, task_list))

    def complete_lists(self: Any, name: str) -> Any:
        if name in _LISTS and isinstance(index := vars(self).get("_index"), _OursFirst):
            len(index)
        return object.__getattribute__(self, name)

    kind.match_tasks, kind.__getattr__ = match_tasks, complete_lists
