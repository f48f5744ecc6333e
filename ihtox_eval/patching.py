"""Changing another library's object for a while."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Give one object another attribute or method while this is open."""
    if not hasattr(owner, name):  # the library has changed, and would ignore ours
        raise AttributeError(f"{type(owner).__name__} has no {name!r} for ihtox-eval to replace.")
    with added(owner, name, value):
        yield


@contextlib.contextmanager
def added(owner: object, name: str, value: object) -> Iterator[None]:
    """The same for an attribute of our own, which need not be there."""
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)
