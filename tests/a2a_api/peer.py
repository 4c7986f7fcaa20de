"""Another agent, which calls ours with the A2A SDK's own client."""

import contextlib
import uuid

import grpc
import httpx
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, create_client
from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import MessageToDict, ParseDict

TRANSPORTS = ["JSONRPC", "GRPC"]
CARD = ".well-known/agent-card.json"


class Peer:
    """Its attributes are the client's methods, with the credential."""

    def __init__(self, waiting, streaming, key):
        self._waiting, self._streaming = waiting, streaming
        self._headers = {"authorization": f"Bearer {key}"} if key else {}

    def __getattr__(self, name):
        return lambda request: getattr(self._streaming, name)(request, context=self._context())

    def using(self, key):
        return Peer(self._waiting, self._streaming, key)

    async def send(self, *parts, **fields):
        (response,) = await collect(self._waiting.send_message(message(*parts, **fields), context=self._context()))
        return response.task

    async def start(self, *parts, **fields):
        return await self.send(*parts, configuration={"returnImmediately": True}, **fields)

    def stream(self, *parts, **fields):
        return self.send_message(message(*parts, **fields))

    async def get(self, task, **fields):
        return await self.get_task(a2a.GetTaskRequest(id=task.id, **fields))

    async def list(self, **fields):
        return await self.list_tasks(a2a.ListTasksRequest(**fields))

    def _context(self):
        return ClientCallContext(service_parameters=dict(self._headers), timeout=60)


@contextlib.asynccontextmanager
async def connect(url, agent, key, transport):
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(httpx.AsyncClient(timeout=60, verify=False))
        resolver = A2ACardResolver(http, f"{url}/a2a/{agent}")
        card = await resolver.get_agent_card(http_kwargs={"headers": {"authorization": f"Bearer {key}"}})
        options = {"supported_protocol_bindings": [transport], "grpc_channel_factory": grpc.aio.insecure_channel}
        configs = [ClientConfig(streaming=one, httpx_client=http, **options) for one in (False, True)]
        yield Peer(*[await stack.enter_async_context(await create_client(card, one)) for one in configs], key)


def message(*parts, configuration=None, **fields):
    parts = [{"text": one} if isinstance(one, str) else one for one in parts]
    body = {"messageId": fields.pop("id", uuid.uuid4().hex), "role": "ROLE_USER", "parts": parts} | fields
    return ParseDict({"message": body, "configuration": configuration}, a2a.SendMessageRequest())


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


def sending(*parts, **fields):
    return rpc("SendMessage", **MessageToDict(message(*parts, **fields)))


def calls_about(task):
    """Each way to reach a task, as a function of a Peer."""
    return [
        lambda one: one.get(task),
        lambda one: one.send("big", taskId=task.id),
        lambda one: collect(one.stream("big", taskId=task.id)),
        lambda one: collect(one.subscribe(a2a.SubscribeToTaskRequest(id=task.id))),
        lambda one: one.cancel_task(a2a.CancelTaskRequest(id=task.id)),
    ]


async def collect(stream):
    return [one async for one in stream]


def state(holder):
    return a2a.TaskState.Name(holder.status.state).removeprefix("TASK_STATE_")


def text(*holders):
    return "".join(part.text for holder in holders for part in holder.parts)


def shown(events):
    """The artifact's text, as a client that follows the stream has it at the end."""
    so_far = ""
    for event in events:
        if event.HasField("task"):
            so_far = text(*event.task.artifacts)
        elif event.HasField("artifact_update"):
            so_far = so_far * event.artifact_update.append + text(event.artifact_update.artifact)
    return so_far
