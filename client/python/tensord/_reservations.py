"""A new version that its producer fills in place."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from . import _dtypes, _followers, _native, _torch
from ._bundle import Key
from ._dlpack import DLPackTensor
from ._errors import FailedPreconditionError
from ._memory import Array, array_at
from ._pool import Pool

if TYPE_CHECKING:
    from torch import Tensor

_DTYPES = {dtype.number: dtype for dtype in _dtypes.BY_NAME.values()}


class Reservation(Mapping[Key, Array]):
    """Writable arrays, by name or else by index, that start as zeros. See Store.reserve().

    As a context it commits at its end, or cancels if there is an exception. After either, the
    arrays keep their values, and a write to them stays in this process.
    """

    def __init__(
        self,
        pool: Pool,
        name: str,
        manifest: tuple[_native.Layout, ...],
        send: _native.Send,
        wait_for: int,
    ) -> None:
        if any(_DTYPES[number] is _dtypes.STRING for _, number, _, _ in manifest):
            raise TypeError("strings cannot be filled in place; send them")
        self._lease = pool.lease()
        try:
            self._memory, addresses, is_in_place = _native.reserve(
                self._lease.connection, name, manifest, send
            )
        except BaseException as error:
            pool.take_back_failed(self._lease.connection, error)
            raise
        self._abandon = weakref.finalize(self, pool.drop, self._lease.connection)
        self._tensors = {
            key or index: (address, _DTYPES[number], shape)
            for index, ((key, number, shape, _), address) in enumerate(
                zip(manifest, addresses, strict=True)
            )
        }
        self._wait_for = wait_for
        self.name = name
        self.is_in_place = is_in_place
        """Whether the arrays are in the daemon's memory, so that the commit copies nothing."""
        self.version: int | None = None
        """The new version, once it is committed."""

    def __repr__(self) -> str:
        return f"<tensord.Reservation of {self.name!r}: {len(self)} tensors>"

    # Mapping's __eq__ would compare arrays, which gives no bool.
    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def __len__(self) -> int:
        return len(self._tensors)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._tensors)

    def __getitem__(self, key: Key) -> Array:
        address, dtype, shape = self._tensors[key]
        return array_at(self._memory, address, dtype.carrier, shape).view(dtype.numpy())

    def __setitem__(self, key: Key, values: Any) -> None:
        self[key][...] = values

    def dlpack(self) -> dict[Any, DLPackTensor]:
        """Gives tensors on the same memory, for any framework's from_dlpack()."""
        return {key: DLPackTensor(self._memory, *tensor) for key, tensor in self._tensors.items()}

    def torch(self) -> dict[Any, Tensor]:
        """Gives PyTorch tensors on the same memory."""
        return {key: _torch.from_dlpack(tensor) for key, tensor in self.dlpack().items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None and self._abandon.alive:
            self.commit()
        self.cancel()

    def commit(self) -> int:
        """Publishes the arrays as Store.send() would, and returns the version."""
        if not self._abandon.detach():
            raise FailedPreconditionError("the reservation has ended already")
        with self._lease as connection:
            self.version = _native.end_reservation(connection, self._memory, True)
        return _followers.spread(self._lease.pool, self.name, self.version, self._wait_for)

    def cancel(self) -> None:
        """Publishes nothing. Dropping the reservation does the same."""
        if self._abandon.detach() and not self._lease.pool.is_closed:
            with self._lease as connection:
                _native.end_reservation(connection, self._memory, False)
