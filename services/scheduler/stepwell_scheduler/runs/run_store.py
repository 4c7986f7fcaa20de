"""The long-term store, as a run's graph gets it."""

from collections.abc import Iterable, Sequence
from typing import Any

from langgraph.store.base import Item, Op, PutOp, Result

from stepwell_scheduler.calls.call import SHARED_WORKER
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.embedding_call import EmbeddingCall, EmbeddingModel
from stepwell_scheduler.engine.active_run import ActiveRun, current_config
from stepwell_scheduler.engine.langchain_calls import store_call
from stepwell_scheduler.engine.store import UNRANKED, Store
from stepwell_scheduler.policies.policy import Services


class RunStore(Store):
    """Passes the result of each read through the run's store chain, which records it for replays.

    An embedding call passes the chain of Stepwell's own model calls, and so is traced and held to the run's budgets.
    """

    def __init__(self, active: ActiveRun, services: Services) -> None:
        super().__init__(services.peers.store, active.context.tenant, services)
        self._active = active
        self._has_reported = False

    async def meter(self, model: EmbeddingModel, texts: Sequence[str], embed: Next) -> Any:
        call = EmbeddingCall(self._active.context, self._active.call_site(current_config()), model, texts)
        return await self._active.chains.internal.run(call, lambda: call.make(embed))

    def report_unranked(self) -> None:
        super().report_unranked()
        if not self._has_reported:
            self._has_reported = True
            self._active.context.trace.notice(self._active.call_site(current_config()).namespace, "store", UNRANKED)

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
