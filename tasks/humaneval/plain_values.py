"""Reduces what a tested function returns to plain data, so that it has no say in the comparison."""

from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

_NUMPY_SCALARS = {kind for kind in np.sctypeDict.values() if kind is not np.void}
_SCALARS = {type(None), bool, int, float, complex, str, bytes, Decimal, Fraction, *_NUMPY_SCALARS}
# By identity, since a metaclass can make a class equal to everything too.
_SCALAR_IDS = set(map(id, _SCALARS))
_BASE_VALUE: dict[type, Any] = {int: int.__int__, float: float.__float__, str: str.__str__}
_COLLECTIONS: tuple[Any, ...] = (list, tuple, set, frozenset)


def plain(value: Any) -> Any:
    """`value` with each subclass of a built-in type as that type. Other objects are a TypeError."""
    kind = type(value)
    if id(kind) in _SCALAR_IDS:
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return value
    for base, convert in _BASE_VALUE.items():
        if issubclass(kind, base):
            return convert(value)
    if issubclass(kind, dict):
        return {plain(key): plain(item) for key, item in dict.items(value)}
    for base in _COLLECTIONS:
        if issubclass(kind, base):
            items = list(base.__iter__(value))
            # This runs within the answer's time limit, and some answers hold a million numbers.
            if {*map(id, map(type, items))} <= _SCALAR_IDS:
                return base(items)
            return base(map(plain, items))
    raise TypeError(f"{kind.__name__} is not plain data")
