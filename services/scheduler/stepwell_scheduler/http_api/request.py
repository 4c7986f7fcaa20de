"""One HTTP request: who makes it, what it says, and its way to the RPCs."""

import dataclasses
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import unquote

from google.protobuf.message import Message
from starlette.requests import Request
from starlette.responses import Response

from stepwell._auth.principal import Principal, Role
from stepwell._auth.rules import Rule
from stepwell._serving.host import Host
from stepwell._wire import user_json
from stepwell.errors import InputTooLarge, InvalidArgument, Unavailable
from stepwell.v1.run_state_pb2 import ReadRunRequest, ReadRunResponse, RunRef
from stepwell.v1.session_pb2 import GetSessionRequest, Session
from stepwell_scheduler import plain
from stepwell_scheduler.app.end_users.guard import EndUserGuard
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.http_api.options import Options, read_options
from stepwell_scheduler.peers import Peers

T = TypeVar("T", bound=Options)


@dataclass(frozen=True, slots=True)
class Door:
    """The parts of a scheduler that the API needs."""

    host: Host
    peers: Peers
    graphs: Graphs


class HttpRequest:
    """However many RPCs it makes, it counts once against the tenant's rate."""

    def __init__(self, door: Door, request: Request, caller: Principal) -> None:
        self.host, self.peers, self.graphs = door.host, door.peers, door.graphs
        self.request = request
        self.caller = caller
        self.guard = EndUserGuard(caller, door.graphs, door.peers)
        self.path = {name: unquote(value) for name, value in request.path_params.items()}

    async def call(self, request: Message, **extras: Any) -> Any:
        return await self.host.method_for(request).call(request, self._counted(), **extras)

    async def call_as(self, role: Role, request: Message) -> Any:
        """For a request that the API has checked by a rule of its own."""
        caller = self._counted()
        return await self.host.method_for(request).call(
            request, caller if caller.has(role) else dataclasses.replace(caller, role=role)
        )

    def stream(self, request: Message) -> AsyncGenerator[Any, None]:
        return self.host.method_for(request).stream(request, self._counted())

    async def admit(self, name: str, rule: Rule, request: Message | None = None) -> None:
        """The checks of an RPC, for what none does."""
        await self.host.access.admit(name, rule, request, self._counted())

    async def options(self, kind: type[T]) -> T:
        """The query's and the body's, together."""
        given: dict[str, Any] = {}
        for name in self.request.query_params:
            values = self.request.query_params.getlist(name)
            given[name] = values if len(values) > 1 else values[0] or None
        return read_options(kind, given | await self._body())

    async def session(self) -> Session:
        found: Session = (await self.call(GetSessionRequest(session_id=self.path["thread"]))).session
        return found

    async def read_run(self, run_id: str, **parts: Any) -> ReadRunResponse:
        """Checks nothing: the id must come from a session or a run that an RPC has given this caller."""
        ref = RunRef(tenant=self.caller.tenant, run_id=run_id)
        found = await self.peers.runs.ReadRun(ReadRunRequest(run=ref, **parts))
        self.host.access.redact(found, self.caller)
        return found

    async def require_graph(self, agent: str) -> None:
        if agent not in self.graphs.agents:
            await self.graphs.require(agent)
            raise Unavailable(f"only other schedulers serve the agent {agent!r}; send the request to one of them")

    @property
    def acknowledged(self) -> list[str]:
        """The write calls that the caller knows the graph will forget."""
        return self.request.headers.get("stepwell-acknowledge", "").replace(",", " ").split()

    def _counted(self) -> Principal:
        caller, self.caller = self.caller, dataclasses.replace(self.caller, relayed=True)
        return caller

    async def _body(self) -> dict[str, Any]:
        data, declared = bytearray(), int(self.request.headers.get("content-length", 0))
        if declared <= user_json.MAX_BYTES:
            async for piece in self.request.stream():
                data += piece
                if len(data) > user_json.MAX_BYTES:
                    break
        if max(declared, len(data)) > user_json.MAX_BYTES:
            raise InputTooLarge(
                f"the body is over the limit of {user_json.MAX_BYTES:,} bytes; pass a reference to the data instead"
            )
        try:
            body = user_json.parse("the body", data.decode()) if data.strip() else {}
        except UnicodeDecodeError:
            raise InvalidArgument("the body is not UTF-8 text; send JSON, uncompressed") from None
        if not isinstance(body, dict):
            raise InvalidArgument("the body must be a JSON object")
        return body


def reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(plain.to_json(value), status, headers, "application/json")
