"""What the code of a project's route finds around it: `get_client()` and `get_store()`, for the request's caller."""

from collections.abc import Callable, Iterable

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore, Op, Result
from starlette.types import Scope

from stepwell._wire.ids import DEFAULT_TENANT
from stepwell_scheduler.concurrency.blocking import run_blocking
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.loopback import DEPTH, DEPTH_KEY, ON_BEHALF, FindCaller


def act_for(scope: Scope, find_caller: FindCaller, store_of: Callable[[str, str], BaseStore], bridge: Bridge) -> None:
    """Call this in a context that is one request's own."""
    ON_BEHALF.set(find_caller)
    DEPTH.set(scope.get(DEPTH_KEY, 0))
    store = _CallersStore(find_caller, store_of, bridge)
    var_child_runnable_config.set({"configurable": {compat.RUNTIME_KEY: Runtime(store=store)}})


class _CallersStore(BaseStore):
    """The store of the caller's tenant. As for a graph, that is all of it."""

    def __init__(self, find_caller: FindCaller, store_of: Callable[[str, str], BaseStore], bridge: Bridge) -> None:
        self._find_caller = find_caller
        self._store_of = store_of
        self._bridge = bridge
        alike = store_of(DEFAULT_TENANT, "")
        self.supports_ttl, self.ttl_config = alike.supports_ttl, alike.ttl_config

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return run_blocking(self.abatch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        caller = await self._bridge.call(self._find_caller())
        return await self._store_of(caller.tenant, caller.user).abatch(ops)
