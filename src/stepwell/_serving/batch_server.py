"""The serving end of BatchService."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from stepwell._auth.principal import Principal
from stepwell._concurrency.batch_queue import BatchQueue
from stepwell._concurrency.tasks import Tasks
from stepwell._serving.batch_limit import check_batched
from stepwell._serving.methods import Method
from stepwell.errors import StepwellError
from stepwell.v1.batch_pb2 import BatchedCall, BatchedReply, ExchangeRequest, ExchangeResponse


class BatchServicer:
    """Serves BatchService, by running each call of a batch as a task of its own."""

    def __init__(self, methods: Mapping[str, Method], closing: asyncio.Event) -> None:
        self._methods = methods
        self._closing = closing

    async def Exchange(
        self, requests: AsyncIterator[ExchangeRequest], caller: Principal
    ) -> AsyncIterator[ExchangeResponse]:
        replies: BatchQueue[BatchedReply] = BatchQueue()
        calls, stream_tasks = Tasks(), Tasks()

        async def read() -> None:
            async for request in requests:
                if self._closing.is_set():
                    return
                for call in request.calls:
                    calls.spawn(self._answer(call, caller, replies))

        async def end_when_done() -> None:
            ends = [stream_tasks.spawn(read()), stream_tasks.spawn(self._closing.wait())]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            await calls.join()
            replies.close()

        stream_tasks.spawn(end_when_done())
        try:
            while batch := await replies.take():
                yield ExchangeResponse(replies=batch)
        finally:
            await stream_tasks.close()
            await calls.close()

    async def _answer(self, call: BatchedCall, caller: Principal, replies: BatchQueue[BatchedReply]) -> None:
        try:
            if (method := self._methods.get(call.method)) is None:
                raise StepwellError(f"this service has no {call.method}; check the services' addresses and versions")
            response = (await method.call(method.parse(call.request), caller)).SerializeToString()
            replies.add(BatchedReply(id=call.id, response=check_batched(call.method, response)), len(response))
        except StepwellError as error:
            replies.add(BatchedReply(id=call.id, error_reason=error.reason, error_message=str(error)))
