"""The sync client, which runs the async client's coroutines over a transport that blocks.

Such a coroutine never suspends, so one `send` runs it to its end on the caller's thread. There is no event loop to
clash with one that is running, and no helper thread between Ctrl-C and the call.
"""

import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Concatenate, Generic, ParamSpec, Self, TypeVar

from stepwell._client.client import AsyncClient
from stepwell._client.runs import AsyncRunHandle
from stepwell._client.sessions import AsyncSessionHandle
from stepwell._client.transports import BlockingTransport
from stepwell._wire.tls import Tls

A = TypeVar("A", covariant=True)
T = TypeVar("T")
U = TypeVar("U")
P = ParamSpec("P")


class _SyncWrapper(Generic[A]):
    """Holds the async object whose methods a sync class exposes."""

    def __init__(self, inner: A) -> None:
        self._inner = inner


def _finish(awaitable: Awaitable[T]) -> T:
    """Run a coroutine that never suspends, and return its result."""
    try:
        next(awaitable.__await__())
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a blocking call suspended")


def _call(method: Callable[Concatenate[A, P], Awaitable[T]]) -> Callable[Concatenate[_SyncWrapper[A], P], T]:
    return _call_and_wrap(method, lambda result: result)


def _call_and_wrap(
    method: Callable[Concatenate[A, P], Awaitable[T]], wrap: Callable[[T], U]
) -> Callable[Concatenate[_SyncWrapper[A], P], U]:
    def call(self: _SyncWrapper[A], /, *args: P.args, **kwargs: P.kwargs) -> U:
        return wrap(_finish(method(self._inner, *args, **kwargs)))

    functools.update_wrapper(call, method)
    return call


def _iterate(
    method: Callable[Concatenate[A, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[_SyncWrapper[A], P], Generator[T, None, None]]:
    def iterate(self: _SyncWrapper[A], /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(self._inner, *args, **kwargs)
        try:
            while True:
                yield _finish(anext(items))
        except StopAsyncIteration:
            return
        finally:
            _finish(items.aclose())

    functools.update_wrapper(iterate, method)
    return iterate


class RunHandle(_SyncWrapper[AsyncRunHandle]):
    """Reads, follows and steers one run. Get one from `Client.submit` or `Client.run`.

    It holds only the run's id, so it is cheap to make, and dropping it leaves the run alone.
    """

    def __repr__(self) -> str:
        return repr(self._inner)

    @property
    def id(self) -> str:
        """The run's id."""
        return self._inner.id

    @property
    def session(self) -> str:
        """The id of the run's session. A handle from `client.run(id)` reads the run to learn it."""
        return self._inner._session or _finish(self._inner._read()).session_id

    get = _call(AsyncRunHandle.get)
    wait = _call(AsyncRunHandle.wait)
    events = _iterate(AsyncRunHandle.events)
    resume = _call(AsyncRunHandle.resume)
    cancel = _call(AsyncRunHandle.cancel)
    delete = _call(AsyncRunHandle.delete)
    pause = _call(AsyncRunHandle.pause)
    retry = _call(AsyncRunHandle.retry)
    trace = _call(AsyncRunHandle.trace)
    recording = _call(AsyncRunHandle.recording)
    children = _call(AsyncRunHandle.children)
    calls = _call(AsyncRunHandle.calls)
    settle = _call(AsyncRunHandle.settle)
    approve = _call(AsyncRunHandle.approve)
    reject = _call(AsyncRunHandle.reject)
    tool_result = _call(AsyncRunHandle.tool_result)


def _run_handles(inner: list[AsyncRunHandle]) -> list[RunHandle]:
    return list(map(RunHandle, inner))


def _session_handle(inner: AsyncSessionHandle) -> "SessionHandle":
    return SessionHandle(inner)


class SessionHandle(_SyncWrapper[AsyncSessionHandle]):
    """Reads, edits and deletes one session. Get one from `Client.session`.

    An edit, rollback or fork makes the graph forget the writes after its checkpoint, which `state(checkpoint)` lists as
    `later_writes`. It raises WritesNotAcknowledged until their ids are in `acknowledge`.
    """

    def __repr__(self) -> str:
        return repr(self._inner)

    @property
    def id(self) -> str:
        """The session's id."""
        return self._inner.id

    create = _call(AsyncSessionHandle.create)
    get = _call(AsyncSessionHandle.get)
    set_ttl = _call(AsyncSessionHandle.set_ttl)
    set_attributes = _call(AsyncSessionHandle.set_attributes)
    remove_attributes = _call(AsyncSessionHandle.remove_attributes)
    state = _call(AsyncSessionHandle.state)
    history = _iterate(AsyncSessionHandle.history)
    update_state = _call(AsyncSessionHandle.update_state)
    rollback = _call(AsyncSessionHandle.rollback)
    fork = _call_and_wrap(AsyncSessionHandle.fork, _session_handle)
    export = _call(AsyncSessionHandle.export)
    storage = _call(AsyncSessionHandle.storage)
    prune = _call(AsyncSessionHandle.prune)
    delete = _call(AsyncSessionHandle.delete)


class _BlockingAsyncClient(AsyncClient):
    """Runs the async client over a blocking transport, so that none of its coroutines suspends."""

    _transport = BlockingTransport


class Client(_SyncWrapper[AsyncClient]):
    """Connects to Stepwell, to submit runs and to manage sessions, tools, budgets and keys. Threads may share one.

    Use it in a `with` block, or call `close`. While Stepwell is unreachable, a call that is safe to repeat is repeated
    for up to a minute. Failures are raised as the classes of `stepwell.errors`.

    With no address, it takes STEPWELL_ADDRESS, then that of a `stepwell dev` in this folder, then 127.0.0.1:50051.
    `api_key` is an API key or a JWT, and defaults to STEPWELL_API_KEY. TLS is on with `tls`, with an address that
    begins `tls://`, or with STEPWELL_TLS__CA.
    """

    def __init__(self, address: str | None = None, api_key: str | None = None, *, tls: Tls | None = None) -> None:
        super().__init__(_BlockingAsyncClient(address, api_key, tls=tls))
        self.address = self._inner.address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, id: str) -> RunHandle:
        """Return a handle on the run with this id. This makes no call, so it does not check that the run exists."""
        return RunHandle(self._inner.run(id))

    def session(self, id: str) -> SessionHandle:
        """Return a handle on the session with this id. This makes no call, and creates nothing."""
        return SessionHandle(self._inner.session(id))

    close = _call(AsyncClient.close)
    submit = _call_and_wrap(AsyncClient.submit, RunHandle)
    submit_batch = _call_and_wrap(AsyncClient.submit_batch, _run_handles)
    cancel_runs = _call(AsyncClient.cancel_runs)
    runs = _iterate(AsyncClient.runs)
    sessions = _iterate(AsyncClient.sessions)
    count_runs = _call(AsyncClient.count_runs)
    count_sessions = _call(AsyncClient.count_sessions)
    create_assistant = _call(AsyncClient.create_assistant)
    assistant = _call(AsyncClient.assistant)
    assistant_graph = _call(AsyncClient.assistant_graph)
    assistants = _iterate(AsyncClient.assistants)
    count_assistants = _call(AsyncClient.count_assistants)
    update_assistant = _call(AsyncClient.update_assistant)
    assistant_versions = _iterate(AsyncClient.assistant_versions)
    set_assistant_version = _call(AsyncClient.set_assistant_version)
    delete_assistant = _call(AsyncClient.delete_assistant)
    export_user = _call(AsyncClient.export_user)
    erase_user = _call(AsyncClient.erase_user)
    put_item = _call(AsyncClient.put_item)
    get_item = _call(AsyncClient.get_item)
    delete_item = _call(AsyncClient.delete_item)
    search_items = _call(AsyncClient.search_items)
    item_namespaces = _call(AsyncClient.item_namespaces)
    index_items = _iterate(AsyncClient.index_items)
    ring = _call(AsyncClient.ring)
    versions = _call(AsyncClient.versions)
    tools = _call(AsyncClient.tools)
    call_tool = _call(AsyncClient.call_tool)
    register_tool = _call(AsyncClient.register_tool)
    unregister_tool = _call(AsyncClient.unregister_tool)
    approvals = _iterate(AsyncClient.approvals)
    usage = _iterate(AsyncClient.usage)
    budget = _call(AsyncClient.budget)
    budgets = _iterate(AsyncClient.budgets)
    set_budget = _call(AsyncClient.set_budget)
    reset_breaker = _call(AsyncClient.reset_breaker)
    create_cron = _call(AsyncClient.create_cron)
    cron = _call(AsyncClient.cron)
    crons = _iterate(AsyncClient.crons)
    count_crons = _call(AsyncClient.count_crons)
    update_cron = _call(AsyncClient.update_cron)
    delete_cron = _call(AsyncClient.delete_cron)
    webhooks = _iterate(AsyncClient.webhooks)
    retry_webhook = _call(AsyncClient.retry_webhook)
    create_key = _call(AsyncClient.create_key)
    api_keys = _iterate(AsyncClient.api_keys)
    revoke_key = _call(AsyncClient.revoke_key)
