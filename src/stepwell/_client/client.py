"""The SDK's entry: submitting runs, and getting handles on runs and sessions."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from stepwell._client.address import find_address, find_api_key, find_tls
from stepwell._client.assistants import AssistantMethods
from stepwell._client.budgets import BudgetMethods
from stepwell._client.bulk_runs import BulkRunMethods
from stepwell._client.connection import Connection
from stepwell._client.crons import CronMethods
from stepwell._client.decoding import decode
from stepwell._client.items import ItemMethods
from stepwell._client.keys import KeyMethods
from stepwell._client.results.ring import Ring
from stepwell._client.runs import AsyncRunHandle
from stepwell._client.search import SearchMethods
from stepwell._client.sessions import AsyncSessionHandle
from stepwell._client.submission import submit_request
from stepwell._client.tools import ToolMethods
from stepwell._client.transports import LoopTransport, Transport
from stepwell._client.users import UserMethods
from stepwell._client.webhooks import WebhookMethods
from stepwell._wire.tls import Tls
from stepwell.v1 import scheduler_pb2


class AsyncClient(
    AssistantMethods,
    BudgetMethods,
    BulkRunMethods,
    CronMethods,
    ItemMethods,
    KeyMethods,
    SearchMethods,
    ToolMethods,
    UserMethods,
    WebhookMethods,
):
    """Connects to Stepwell from async code, with the same methods as `Client`. It belongs to one event loop.

    Use it in an `async with` block, or await `close`.

    With no address, it takes STEPWELL_ADDRESS, then that of a `stepwell dev` in this folder, then 127.0.0.1:50051.
    `api_key` is an API key or a JWT, and defaults to STEPWELL_API_KEY. TLS is on with `tls`, with an address that
    begins `tls://`, or with STEPWELL_TLS__CA.
    """

    _transport: ClassVar[type[Transport]] = LoopTransport

    def __init__(self, address: str | None = None, api_key: str | None = None, *, tls: Tls | None = None) -> None:
        self.address = find_address(address)
        self._connection = Connection(self._transport, self.address, find_api_key(api_key), find_tls(tls, self.address))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connection. Runs that were submitted go on."""
        await self._connection.close()

    async def submit(
        self,
        agent: str,
        input: Any,
        *,
        session: str | None = None,
        user: str | None = None,
        priority: int = 0,
        request_id: str | None = None,
        if_busy: str = "enqueue",
        context: Any = None,
        config: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        delay: float | None = None,
        secrets: Mapping[str, str] | None = None,
        webhook: str | None = None,
        stream: bool = False,
        node_events: bool = False,
        durability: str | None = None,
    ) -> AsyncRunHandle:
        """Queue a run of an agent, and return its handle at once. Use the handle's `wait` or `events` for the result.

        Args:
            agent: The agent's name, or the id of an assistant, whose config and context then go under the run's.
            input: The graph's input: JSON values, LangChain messages or pydantic models.
            session: The conversation to start or continue. None starts a new one.
            user: Whose run it is, and so whose session, if it starts one. Defaults to the credential's user.
            priority: From -100 to 100; higher goes first.
            request_id: Makes it safe for you to submit again: the same id gives the same run.
            if_busy: When the session has an active run: "enqueue", "reject", "interrupt", "rollback", or "steer",
                which gives the input's messages to that run and returns it.
            context: The graph's runtime context.
            config: LangGraph's "configurable", "metadata", "tags", "recursion_limit" and "max_concurrency".
            timeout: Seconds from the run's start until it fails with TIMEOUT.
            delay: Seconds to hold the run back.
            secrets: Credentials for the run's tools. They reach no checkpoint, trace or log.
            webhook: A URL to tell each time that the run pauses or ends, on a host that the operator has allowed.
            stream: Have the models stream, so that `events()` gives each reply as it is written, and not whole.
            node_events: Have `events()` give a NODE event as each node starts.
            durability: When the run's state is stored, in place of its agent's `commit`: "sync", "async" or "exit".
        """
        request = submit_request(
            agent,
            input,
            session=session,
            user=user,
            priority=priority,
            request_id=request_id,
            if_busy=if_busy,
            context=context,
            config=config,
            timeout=timeout,
            delay=delay,
            secrets=secrets,
            webhook=webhook,
            stream=stream,
            node_events=node_events,
            durability=durability,
        )
        run = (await self._connection.call(request, scheduler_pb2.SubmitRunResponse)).run
        return AsyncRunHandle(self._connection, run.id, run.session_id)

    def run(self, id: str) -> AsyncRunHandle:
        """Return a handle on the run with this id. This makes no call, so it does not check that the run exists."""
        return AsyncRunHandle(self._connection, id)

    def session(self, id: str) -> AsyncSessionHandle:
        """Return a handle on the session with this id. This makes no call, and creates nothing."""
        return AsyncSessionHandle(self._connection, id)

    async def ring(self, session: str | None = None) -> Ring:
        """Return the live schedulers and the partitions that each owns. With `session`, also say which one owns it."""
        request = scheduler_pb2.GetRingRequest(session_id=session or "")
        return decode(Ring, await self._connection.call(request, scheduler_pb2.GetRingResponse))
