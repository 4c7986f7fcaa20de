"""A2A's methods, by the names that JSON-RPC and gRPC share."""

import contextlib
import re
from collections.abc import AsyncGenerator, Callable
from typing import Any

from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from stepwell.v1 import run_pb2
from stepwell.v1.scheduler_pb2 import CancelRunRequest, WaitRunRequest
from stepwell_scheduler.a2a_api import push
from stepwell_scheduler.a2a_api.call import A2aCall
from stepwell_scheduler.a2a_api.listing import list_tasks
from stepwell_scheduler.a2a_api.sending import deliver
from stepwell_scheduler.a2a_api.sizes import convert
from stepwell_scheduler.a2a_api.streaming import stream_task
from stepwell_scheduler.a2a_api.tasks import as_task, has_ended, history_length

Responses = AsyncGenerator[Message, None]


async def _send(call: A2aCall, request: a2a.SendMessageRequest) -> a2a.SendMessageResponse:
    client, length = call.client, history_length(request.configuration)
    run_id = await deliver(call, request, streams=False)
    if request.configuration.return_immediately:
        run = await call.run(run_id)
    else:
        run = await client.ask(client.api.runs.wait, WaitRunRequest(run_id=run_id))
    return a2a.SendMessageResponse(task=await as_task(client, run, length))


async def _send_streaming(call: A2aCall, request: a2a.SendMessageRequest) -> Responses:
    length = history_length(request.configuration)
    return stream_task(call.client, await call.run(await deliver(call, request, streams=True)), length)


async def _subscribe(call: A2aCall, request: a2a.SubscribeToTaskRequest) -> Responses:
    if has_ended(run := await call.run(request.id)):
        raise errors.UnsupportedOperationError(f"task {run.id} has ended; read it with GetTask")
    return stream_task(call.client, run, waits_out_pause=True)


async def _get(call: A2aCall, request: a2a.GetTaskRequest) -> a2a.Task:
    length = history_length(request)
    return await as_task(call.client, await call.run(request.id), length)


async def _cancel(call: A2aCall, request: a2a.CancelTaskRequest) -> a2a.Task:
    client, run_id = call.client, (await call.run(request.id)).id
    await client.ask(client.api.runs.cancel, CancelRunRequest(run_id=run_id))
    run = await client.ask(client.api.runs.wait, WaitRunRequest(run_id=run_id))
    if run.state != run_pb2.RUN_STATE_CANCELLED:
        raise errors.TaskNotCancelableError(f"task {run_id} has ended already")
    return await as_task(client, run)


async def _extended_card(call: A2aCall, request: a2a.GetExtendedAgentCardRequest) -> Message:
    raise errors.UnsupportedOperationError("there is no extended card; the ordinary one is made for each caller")


_HANDLERS: dict[str, Callable[[A2aCall, Any], Any]] = {
    "SendMessage": _send,
    "SendStreamingMessage": _send_streaming,
    "GetTask": _get,
    "ListTasks": list_tasks,
    "CancelTask": _cancel,
    "SubscribeToTask": _subscribe,
    "CreateTaskPushNotificationConfig": push.create_config,
    "GetTaskPushNotificationConfig": push.get_config,
    "ListTaskPushNotificationConfigs": push.list_configs,
    "DeleteTaskPushNotificationConfig": push.delete_config,
    "GetExtendedAgentCard": _extended_card,
}


def find_method(name: str, version: str) -> MethodDescriptor:
    """`version` is the request's `A2A-Version`. A request with none is one of A2A 0.3, whose methods have a slash."""
    if name not in _HANDLERS and (version or "/" not in name):
        raise errors.MethodNotFoundError(f"no method {name!r:.80}; choose from: {', '.join(_HANDLERS)}")
    if not re.fullmatch(r"1\.0(\.\d+)?", version.strip()):
        raise errors.VersionNotSupportedError(
            f"this agent speaks A2A 1.0, and not {version or '0.3':.20}; send the header `A2A-Version: 1.0`"
        )
    method: MethodDescriptor = a2a.DESCRIPTOR.services_by_name["A2AService"].methods_by_name[name]
    return method


async def perform(method: MethodDescriptor, call: A2aCall, request: Message) -> Responses:
    """Give a method's one response, or its stream of them. Close it, with `contextlib.aclosing`."""
    await convert(request.ByteSize(), validate_proto_required_fields, request)
    result = await _HANDLERS[method.name](call, request)
    if not method.server_streaming:
        yield result
        return
    async with contextlib.aclosing(result) as responses:
        async for response in responses:
            yield response
