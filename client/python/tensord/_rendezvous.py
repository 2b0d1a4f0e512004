"""One meeting of a save's ranks, through the key-value store of torch.distributed.

A collective would need the save's process group, which PyTorch does not tell a storage writer. On
any other group, it could be matched with a collective of the training that goes on meanwhile.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, TypeAlias

import torch.distributed as dist

from ._errors import AbortedError

_Action: TypeAlias = Callable[[list[Any]], Any]


class Rendezvous(NamedTuple):
    token: str
    """Tells this meeting from all others."""
    rank: int
    size: int

    def meet(self, report: Callable[[], Any], act: _Action | None, timeout: float) -> Any:
        """The one rank that has `act` runs it on all the ranks' reports, and all get the result.

        The reports and the result travel as JSON. If a function fails, its rank raises that
        exception, and the others raise AbortedError. So do all if a report is `timeout` seconds
        late. `act` may take as long as a collective may, since a large draft is slow to open.
        """
        if act and self.size == 1:
            return act([report()])
        # A clone has a connection of its own, so its waits hold up no other thread.
        shared = dist.group.WORLD.get_group_store()
        board = shared.clone()
        board.set_timeout(timedelta(seconds=timeout) if act else shared.timeout)
        try:
            if act:
                return self._lead(board, report, act)
            self._post(board, [self._key("report", self.rank)], report)
            return self._collect(board, [self._key("answer", self.rank)])[0]
        except dist.DistError as error:
            raise AbortedError(f"a rank was lost before any shard was written: {error}") from error

    def _lead(self, board: Any, report: Callable[[], Any], act: _Action) -> Any:
        others = [rank for rank in range(self.size) if rank != self.rank]

        def collect_and_act() -> Any:
            reports = self._collect(board, [self._key("report", rank) for rank in others])
            reports.insert(self.rank, report())
            return act(reports)

        return self._post(board, [self._key("answer", rank) for rank in others], collect_and_act)

    def _key(self, kind: str, rank: int) -> str:
        return f"tensord/{self.token}/{kind}/{rank}"

    def _post(self, board: Any, keys: list[str], make: Callable[[], Any]) -> Any:
        """Posts what `make` gives, or else its failure, so that nobody waits in vain."""
        try:
            message = json.dumps({"result": (result := make())})
            return result
        except BaseException as error:
            message = json.dumps({"failure": f"rank {self.rank} failed: {error}"})
            raise
        finally:
            board.multi_set(keys, [message] * len(keys))

    def _collect(self, board: Any, keys: list[str]) -> list[Any]:
        messages = [json.loads(text) for text in board.multi_get(keys)]
        for key in keys:
            board.delete_key(key)
        for message in messages:
            if "failure" in message:
                raise AbortedError(message["failure"])
        return [message["result"] for message in messages]
