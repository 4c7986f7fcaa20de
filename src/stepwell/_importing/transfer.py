"""Sends a source's threads and items to a scheduler."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from stepwell._client.address import find_address, find_api_key, find_tls
from stepwell._client.connection import Connection
from stepwell._client.transports import LoopTransport
from stepwell._importing.items import ItemReader
from stepwell._importing.threads import ThreadReader
from stepwell._wire import user_json
from stepwell._wire.ids import check_tenant
from stepwell.errors import InvalidArgument, PermissionDenied, StepwellError, Unauthenticated, Unavailable, UnknownAgent
from stepwell.v1 import importing_pb2 as pb
from stepwell.v1.scheduler_pb2 import GetRingRequest, GetRingResponse

_ITEMS_A_CALL = 200
_BYTES_A_CALL = 4 * 2**20


class Result(NamedTuple):
    """What became of one thread or item."""

    name: str
    outcome: pb.ImportOutcome.ValueType
    error: str = ""
    is_paused: bool = False


Listener = Callable[[Result], None]


class Transfer:
    """One import's calls to the scheduler that a client would find. It keeps nothing of what it has sent."""

    def __init__(self, tenant: str, agent: str, attribute_keys: Sequence[str]) -> None:
        address = find_address(None)
        self._tenant = check_tenant(tenant)
        self._agent = agent
        self._attribute_keys = attribute_keys
        self._connection = Connection(LoopTransport, address, find_api_key(None), find_tls(None, address))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    async def check(self) -> None:
        """Raise what would fail every thread: a missing scheduler, too low a role, or an unknown agent."""
        await self._connection.call(pb.ImportItemsRequest(tenant=self._tenant), pb.ImportItemsResponse)
        ring = await self._connection.call(GetRingRequest(), GetRingResponse)
        served = sorted({name for member in ring.members for name in member.agents})
        if self._agent and self._agent not in served:
            raise UnknownAgent(f"no agent {self._agent!r:.80}; this deployment serves: {', '.join(served) or 'none'}")

    async def send_items(self, reader: ItemReader, listener: Listener) -> None:
        for batch in _batches(reader.items(), listener):
            request = pb.ImportItemsRequest(tenant=self._tenant, items=batch)
            response = await self._connection.call(request, pb.ImportItemsResponse)
            for item, result in zip(batch, response.items, strict=True):
                listener(Result(_name_of(item), result.outcome, result.error))

    async def send_threads(self, reader: ThreadReader, concurrency: int, listener: Listener) -> None:
        """Threads are read one at a time, while up to `concurrency` are on their way."""
        ids, reading = reader.ids(), threading.Lock()

        def read_next() -> pb.SourceThread | Result | None:
            with reading:
                if (id := next(ids, None)) is None:
                    return None
                try:
                    return reader.read(id)
                except InvalidArgument as error:
                    return Result(id, pb.IMPORT_OUTCOME_SKIPPED, str(error))

        async def work() -> None:
            while (thread := await asyncio.to_thread(read_next)) is not None:
                listener(thread if isinstance(thread, Result) else await self._send_thread(thread))

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(concurrency):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _send_thread(self, thread: pb.SourceThread) -> Result:
        request = pb.ImportThreadRequest(
            tenant=self._tenant, agent=self._agent, thread=thread, attribute_keys=self._attribute_keys
        )
        try:
            response = await self._connection.call(request, pb.ImportThreadResponse)
        except (Unavailable, Unauthenticated, PermissionDenied):
            raise
        except UnknownAgent as error:
            return Result(thread.id, pb.IMPORT_OUTCOME_SKIPPED, f"{error}; pass --agent")
        except (StepwellError, TimeoutError) as error:
            return Result(thread.id, pb.IMPORT_OUTCOME_SKIPPED, str(error))
        return Result(thread.id, response.outcome, is_paused=bool(response.run_id))


def _batches(items: Iterator[pb.SourceItem], listener: Listener) -> Iterator[list[pb.SourceItem]]:
    """An item that is too large is reported here, since it could be too large for a call too."""
    batch, size = list[pb.SourceItem](), 0
    for item in items:
        try:
            user_json.check_size("its value", item.value_json)
        except InvalidArgument as error:
            listener(Result(_name_of(item), pb.IMPORT_OUTCOME_SKIPPED, str(error)))
            continue
        batch.append(item)
        if (size := size + item.ByteSize()) >= _BYTES_A_CALL or len(batch) == _ITEMS_A_CALL:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _name_of(item: pb.SourceItem) -> str:
    return "/".join([*item.namespace, item.key])
