"""Checking the caller's arguments, and putting them in the C client's terms."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from . import _dtypes, _native
from ._bundle import Key

_FOREVER = _LAST_ROW = -1
_LARGEST = 2**63 - 1


def text(what: str, value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, but is {value!r}")
    return value


def whole_number(what: str, value: int, least: int = 0) -> int:
    if not least <= (number := operator.index(value)) <= _LARGEST:
        raise ValueError(f"{what} must be from {least} to {_LARGEST}, but is {value}")
    return number


def milliseconds(what: str, seconds: float | None) -> int:
    """None is 0, which C takes for the default or for no limit. So no time may round to that."""
    if seconds is None:
        return 0
    if not seconds > 0:
        raise ValueError(f"{what} must be a positive number of seconds or None, but is {seconds}")
    return math.ceil(min(float(seconds) * 1000, _LARGEST // 2))


def wait_ms(wait: bool | float) -> int:
    if wait is False:
        return 0
    if wait is True or wait == math.inf:
        return _FOREVER
    if wait is None or not wait >= 0:
        raise ValueError(f"wait must be True, False or a number of seconds, but is {wait}")
    return milliseconds("wait", wait) if wait else 0


def condition(if_version: int | None) -> int:
    return 0 if if_version is None else whole_number("if_version", if_version, least=1)


def texts(values: str | Iterable[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values)


def pairs(what: str, mapping: Mapping[str, str] | None) -> _native.Pairs:
    if not mapping:
        return ()
    items = tuple(mapping.items())
    for key, value in items:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"{what} must map str to str, but has {key!r}: {value!r}")
    return items


def attr_text(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(attr_text, value))}]"
    if isinstance(value, np.dtype | type):
        return _dtypes.of_numpy(np.dtype(value)).name
    if isinstance(value, int | float | str):
        return str(value)
    raise TypeError(f"an attr is a number, bool, str, numpy dtype or list of those, not {value!r}")


class Fetch(NamedTuple):
    """td_fetch."""

    name: str
    tensors: tuple[str, ...]
    has_rows: bool
    first_row: int
    end_row: int
    newer_than: int
    wait_ms: int
    if_version: int
    take: bool = False


def fetch(
    name: str,
    tensors: Key | Iterable[Key] | None,
    rows: slice | None,
    newer_than: int,
    wait: bool | float,
    if_version: int | None,
) -> Fetch:
    return Fetch(
        text("name", name),
        () if tensors is None else _keys(tensors),
        *((False, 0, 0) if rows is None else _rows(rows)),
        whole_number("newer_than", newer_than),
        wait_ms(wait),
        condition(if_version),
    )


def _keys(tensors: Key | Iterable[Key]) -> tuple[str, ...]:
    keys = (
        list(tensors)
        if isinstance(tensors, Iterable) and not isinstance(tensors, str)
        else [tensors]
    )
    if not keys:
        raise ValueError("no tensor is asked for")  # To the daemon, that would mean all.
    return tuple(
        key if isinstance(key, str) else str(whole_number("an index", key)) for key in keys
    )


def _rows(rows: slice) -> tuple[bool, int, int]:
    if not isinstance(rows, slice | range) or rows.step not in (None, 1):
        raise ValueError(f"rows must be a slice with no step, but is {rows!r}")
    end = _LAST_ROW if rows.stop is None else whole_number("the end of rows", rows.stop)
    return True, whole_number("the start of rows", rows.start or 0), end
