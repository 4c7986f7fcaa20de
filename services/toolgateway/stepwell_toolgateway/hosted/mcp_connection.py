"""One connection to an MCP server, over either transport."""

import asyncio
import contextlib
import contextvars
import functools
import math
import os
import shutil
import ssl
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from stepwell._concurrency.tasks import Tasks
from stepwell._tools.interface import ToolError
from stepwell._wire.user_json import MAX_BYTES
from stepwell_toolgateway.hosted.statuses import status_error

Transport = AbstractAsyncContextManager[Any]

# The SDK gives the server a process group, and kills it only if the server refuses to exit. This also kills it when
# the server dies, or its children would live on and hold its output open, and when the gateway does.
_KILL_GROUP_SCRIPT = '{ cat; exec >&-; sleep 2; kill -s KILL 0; } | { "$@"; kill -s KILL 0; }'


@dataclass
class PostStatus:
    """Records what became of a task's last POST, which the SDK's errors do not tell."""

    status: int = 0
    retry_after: str | None = None


LAST_POST: contextvars.ContextVar[PostStatus] = contextvars.ContextVar("exchange")


@contextlib.asynccontextmanager
async def over_stdio(command: list[str], env: dict[str, str], root: Path) -> AsyncIterator[Any]:
    # "python" means the one that runs Stepwell, whether or not its environment is activated.
    env = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])} | env
    if not shutil.which(root / command[0] if "/" in command[0] else command[0], path=env["PATH"]):
        raise FileNotFoundError(f"there is no program {command[0]!r}")
    parameters = StdioServerParameters(
        command="/bin/sh", args=["-c", _KILL_GROUP_SCRIPT, "mcp", *command], env=env, cwd=root
    )
    async with stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr) as streams:
        yield streams


@contextlib.asynccontextmanager
async def over_http(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    async with (
        httpx2.AsyncClient(
            headers=headers,
            verify=_certificates(),
            timeout=httpx2.Timeout(None, connect=10),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=2),
            event_hooks={"response": [_note_response]},
        ) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=4 * MAX_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


@functools.cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


async def _note_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (post := LAST_POST.get(None)):
        post.status, post.retry_after = response.status_code, response.headers.get("retry-after")


class McpConnection:
    """Holds one session with an MCP server, which many calls may share.

    The SDK's client lives in a task of its own, so that no caller's cancellation can end it for the others.
    """

    def __init__(self, name: str, transport: Transport, start_timeout: float, tasks: Tasks) -> None:
        self.retired = False
        """It takes no new calls, and closes after its last."""
        self._name = name
        self._users = 0
        self._client: Client | None = None
        self._failure = ToolError(f"{name} is not connected", retryable=True)
        self._settled, self._unused = asyncio.Event(), asyncio.Event()
        # The SDK cleans up under anyio's shields, which hold against this scope but not against Task.cancel().
        self._scope = anyio.CancelScope()
        self.task = tasks.spawn(self._hold(transport, start_timeout))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self.retired:
                self.retire()

    async def client(self) -> Client:
        await self._settled.wait()
        if not self._client:
            raise self._failure
        return self._client

    def retire(self) -> None:
        self.retired = True
        if not self._users:
            self._unused.set()
            if not self._settled.is_set():
                self.abort()

    def abort(self) -> None:
        self.retired = True
        self._scope.cancel()

    async def _hold(self, transport: Transport, start_timeout: float) -> None:
        LAST_POST.set(post := PostStatus())
        try:
            with self._scope:
                self._scope.deadline = anyio.current_time() + start_timeout
                async with Client(self._watched(transport), cache=None, validate_tool_results=False) as self._client:
                    self._scope.deadline = math.inf
                    self._settled.set()
                    await self._unused.wait()
                    self._scope.deadline = anyio.current_time() + start_timeout
            self._failure = ToolError(f"{self._name} did not start within {start_timeout:g} s", retryable=True)
        except Exception as error:
            self._failure = self._explain(error, post)
        finally:
            self.retired, self._client = True, None
            self._settled.set()

    def _explain(self, error: BaseException, post: PostStatus) -> ToolError:
        if post.status >= 400:
            refusal = status_error(post.status, post.retry_after, "")
            cause, retryable, pause = str(refusal), refusal.retryable or refusal.unknown, refusal.retry_after
        else:
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            cause, retryable, pause = str(error) or type(error).__name__, True, 0
        return ToolError(f"cannot connect to {self._name}: {cause}", retryable=retryable, retry_after=pause)

    @contextlib.asynccontextmanager
    async def _watched(self, transport: Transport) -> AsyncIterator[Any]:
        """Wrap a transport, so that the connection is retired as soon as it ends.

        The SDK reports a server's exit only to the next call, which could not then tell that it was never sent.
        """
        send, receive = anyio.create_memory_object_stream[Any]()

        async def relay(source: Any) -> None:
            with send, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in source:
                    await send.send(message)
            self.retire()

        async with transport as (source, sink), anyio.create_task_group() as group:
            group.start_soon(relay, source)
            with receive:
                yield receive, sink
            group.cancel_scope.cancel()
