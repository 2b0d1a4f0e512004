"""Tied weights: several names for one tensor, which is sent and stored once.

Each further name is an entry of the bundle's metadata. docs/protocol.md defines it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from . import _native

_PREFIX = "tied:"
_VALUE = re.compile(r"([0-9]{1,9}) (.+)", re.DOTALL)


class Tie(NamedTuple):
    place: int
    """Where `name` stands among all the names of the bundle."""
    name: str
    tensor: str
    """The name under which the tensor is stored."""

    def entry(self) -> tuple[str, str]:
        return _PREFIX + self.name, f"{self.place} {self.tensor}"


def parse(key: str, value: str) -> Tie | None:
    if key.startswith(_PREFIX) and key != _PREFIX and (match := _VALUE.fullmatch(value)):
        return Tie(int(match[1]), key.removeprefix(_PREFIX), match[2])
    return None


def among(names: Sequence[object], memories: Iterable[Hashable | None]) -> list[Tie]:
    """Ties each name to the first that has the same memory. None is the same as nothing."""
    first: dict[Hashable, int] = {}
    pairs = [
        (place, kept)
        for place, memory in enumerate(memories)
        if memory is not None and (kept := first.setdefault(memory, place)) != place
    ]
    # Leaving a tensor out would change the indices of those that have no names.
    if not pairs or not all(isinstance(name, str) and name for name in names):
        return []
    return [Tie(place, str(names[place]), str(names[kept])) for place, kept in pairs]


def in_effect(metadata: _native.Pairs, names: Collection[object]) -> list[Tie]:
    """Gives the ties of a bundle whose tensors have these names, in the order of their places."""
    ties = (parse(*entry) for entry in metadata)
    return sorted(tie for tie in ties if tie and tie.tensor in names and tie.name not in names)


def all_names(stored: Iterable[str | int], ties: Sequence[Tie]) -> list[str | int]:
    """Puts the ties' names in their places among those of the stored tensors."""
    names = list(stored)
    for tie in ties:
        names.insert(tie.place, tie.name)
    return names
