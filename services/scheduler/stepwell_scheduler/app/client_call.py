"""One request of a client that came by a protocol other than gRPC, and may take several operations."""

import dataclasses
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Concatenate, ParamSpec, TypeVar

from google.protobuf.message import Message

from stepwell._auth.principal import Principal, Role
from stepwell._auth.rules import Rule
from stepwell.v1.run_state_pb2 import ReadRunRequest, ReadRunResponse, RunRef
from stepwell.v1.session_pb2 import GetSessionRequest, Session
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.app.end_users.guard import EndUserGuard
from stepwell_scheduler.storage.checkpoints import CheckpointReader

P = ParamSpec("P")
Q = TypeVar("Q", bound=Message)
M = TypeVar("M", bound=Message)
T = TypeVar("T")


class ClientCall:
    """Makes operations for one caller, each under the checks of the RPC that takes the same request.

    However many it makes, it counts once against the tenant's rate.
    """

    def __init__(
        self, api: ApiDependencies, caller: Principal, identify: Callable[[], Awaitable[Principal]] | None = None
    ) -> None:
        """`identify` signs the request in once more."""
        self.api = api
        self.caller = caller
        self.settings = api.host.settings
        self._identify = identify

    @property
    def guard(self) -> EndUserGuard:
        return EndUserGuard(self.caller, self.api.graphs, self.api.peers)

    async def ask(
        self,
        operation: Callable[Concatenate[Q, Principal, P], Awaitable[T]],
        request: Q,
        *args: P.args,
        **options: P.kwargs,
    ) -> T:
        caller, method = self._counted(), self.api.host.method_for(request)
        return await method.perform(request, caller, lambda admitted: operation(request, admitted, *args, **options))

    async def ask_as(self, role: Role, operation: Callable[[Q, Principal], Awaitable[T]], request: Q) -> T:
        """Lend the caller a role, for a request that has been checked by another rule."""
        caller = caller if (caller := self._counted()).has(role) else dataclasses.replace(caller, role=role)
        return await self.api.host.method_for(request).perform(request, caller, functools.partial(operation, request))

    def stream(
        self, operation: Callable[[Q, Principal], AsyncGenerator[M, None]], request: Q
    ) -> AsyncGenerator[M, None]:
        return self.api.host.method_for(request).stream(request, self._counted(), operation)

    async def admit(self, name: str, rule: Rule, request: Message | None = None) -> None:
        """Apply an RPC's kind of checks to something that no RPC does."""
        admitted = await self.api.host.access.admit(name, rule, request, self._counted())
        self.caller = dataclasses.replace(self.caller, permitted={**self.caller.permitted, **admitted.permitted})

    async def renew(self) -> None:
        """Check the credential again, and forget what the project's handlers allowed, as a stream passes to a new run.

        Raises Unauthenticated if the credential has ended.
        """
        await self.api.host.access.confirm(self.caller)
        caller = await self._identify() if self._identify and self.caller.headers else self.caller
        self.caller = dataclasses.replace(caller, relayed=True, permitted={})

    async def session(self, session_id: str) -> Session:
        return await self.ask(self.api.sessions.get, GetSessionRequest(session_id=session_id))

    async def checkpoints(self, session_id: str) -> CheckpointReader:
        """This checks nothing, so the id must come from a session or a run that an operation has given the caller."""
        return await self.api.graphs.checkpoints(self.caller.tenant, session_id)

    async def read_run(
        self, run_id: str, *, with_labels: bool = False, with_phases: bool = False, with_spec: bool = False
    ) -> ReadRunResponse:
        """Give a run as state stores it. This checks nothing either."""
        ref = RunRef(tenant=self.caller.tenant, run_id=run_id)
        request = ReadRunRequest(run=ref, with_labels=with_labels, with_phases=with_phases, with_spec=with_spec)
        found = await self.api.peers.runs.ReadRun(request)
        self.api.host.access.redact(found, self.caller)
        return found

    def _counted(self) -> Principal:
        caller, self.caller = self.caller, dataclasses.replace(self.caller, relayed=True)
        return caller
