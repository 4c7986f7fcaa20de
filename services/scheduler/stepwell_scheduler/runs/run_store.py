"""The long-term store, as a run's graph gets it."""

from collections.abc import Iterable
from typing import Any

from langgraph.store.base import Item, Op, PutOp, Result

from stepwell_scheduler.calls.call import SHARED_WORKER
from stepwell_scheduler.engine.active_run import ActiveRun
from stepwell_scheduler.engine.langchain_calls import store_call
from stepwell_scheduler.engine.store import Store
from stepwell_scheduler.peers import Peers


class RunStore(Store):
    """Passes the result of each read through the run's store chain, which records it for replays."""

    def __init__(self, active: ActiveRun, peers: Peers) -> None:
        super().__init__(peers.store, active.context.tenant, active.bridge)
        self._active = active

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        results = await super().abatch(ops := list(ops))
        for op, result in zip(ops, results, strict=True):
            if not (isinstance(op, PutOp) or SHARED_WORKER.get()):

                async def found(result: Result = result) -> Any:
                    return _plain_result(result)

                await self._active.chains.store.run(store_call(self._active, op), found)
        return results


def _plain_result(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(_plain_result, result))
    return result.dict() if isinstance(result, Item) else result
