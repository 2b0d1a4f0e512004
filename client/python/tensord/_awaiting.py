"""Awaiting a blocking call, which runs on a thread and ends when its task is cancelled."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from . import _scope
from ._pool import MAX_IDLE
from ._scope import Scope

T = TypeVar("T")

SHIELD_SECONDS = 2.0
"""How long a cancel waits for a step that should not be cut short, such as a take's removal."""

_idle: list[SimpleQueue[Call[Any]]] = []
os.register_at_fork(after_in_child=_idle.clear)


class Call(Generic[T]):
    """One run of a function. It starts when it is made, which must be in a task."""

    def __init__(self, function: Callable[[], T], scope: Scope) -> None:
        self._function, self._scope = function, scope
        self._context = contextvars.copy_context()
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._error: BaseException | None = None
        self.ended: asyncio.Future[None] = self._loop.create_future()
        _start(self)

    def run(self) -> None:
        try:
            self._context.run(_scope.current.set, self._scope)
            self._result = self._context.run(self._function)
        except BaseException as error:
            self._error = error

    def report(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            self._loop.call_soon_threadsafe(self._end)

    def _end(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.ended.set_result(None)

    def cancel(self) -> None:
        if not (self._timer or self.ended.done()):
            self._scope.cancel()
            self._timer = self._loop.call_later(
                SHIELD_SECONDS, lambda: self._scope.cancel(despite_shield=True)
            )

    async def result(self) -> T:
        """Returns only once the thread has left the function, and so the caller's arrays.

        A cancel that comes too late to stop the function does not discard what it got. The task is
        then cancelled at its next `await`, as if the cancel had come a moment later.
        """
        task = asyncio.current_task()
        assert task
        earlier_cancels = task.cancelling()
        cancellation = await self._wait()
        if cancellation and self._error and getattr(self._error, "bundle", None) is None:
            raise cancellation from self._error
        if cancellation:
            self._loop.call_soon(_cancel_again, task, earlier_cancels, cancellation.args)
        if self._error:
            raise self._error
        return self._result

    async def _wait(self) -> asyncio.CancelledError | None:
        cancellation = None
        while not self.ended.done():
            try:
                await asyncio.wait([self.ended])
            except asyncio.CancelledError as error:
                cancellation = error
                self.cancel()
            except GeneratorExit:  # The task has been dropped, perhaps with its loop.
                self._scope.cancel()
                raise
        return cancellation


async def let_cancel_arrive() -> None:
    """A cancel that the last call has put off must come before the next call starts."""
    if (task := asyncio.current_task()) and task.cancelling():
        await asyncio.sleep(0)


def _cancel_again(task: asyncio.Task[Any], earlier_cancels: int, message: tuple[Any, ...]) -> None:
    """asyncio.timeout() withdraws its cancel if the task has left its block by now."""
    if not task.done() and task.cancelling() > earlier_cancels:
        task.uncancel()
        task.cancel(*message)


def _start(call: Call[Any]) -> None:
    """An executor's threads would keep the interpreter from exiting while a call waits."""
    try:
        _idle.pop().put(call)
    except IndexError:
        (calls := SimpleQueue[Call[Any]]()).put(call)
        threading.Thread(target=_work, args=[calls], name="tensord.aio", daemon=True).start()


def _work(calls: SimpleQueue[Call[Any]]) -> None:
    stays = True
    while stays:
        call = calls.get()
        call.run()
        if stays := len(_idle) < MAX_IDLE:
            _idle.append(calls)
        call.report()
        del call  # An idle thread must not keep the bundle that it last fetched.
