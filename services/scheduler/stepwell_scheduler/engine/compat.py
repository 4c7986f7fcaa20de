"""Every private name of LangGraph and LangChain that Stepwell uses. The layers below the engine cannot import
this, so `storage/records.py` spells the channels that are stored, and `policies/loops` imports one text.

Each has a test in `tests/engine/compat` that says what we rely on. Those tests are what must pass before the
upper bounds in `pyproject.toml` move.
"""

import collections
import functools
import inspect
import os
import re
import traceback
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models._compat_bridge import message_to_events as message_to_events
from langchain_core.messages import BaseMessage, ToolCallChunk
from langchain_core.runnables.retry import RunnableRetry
from langchain_core.tools import BaseTool
from langchain_core.tools import base as tools_base
from langchain_core.tracers import _streaming
from langchain_core.utils._merge import merge_lists
from langgraph._internal import _config, _constants
from langgraph.checkpoint import base as checkpoint_base
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.prebuilt import ToolNode
from langgraph.pregel import _algo, _checkpoint, _loop, _retry, _runner, _tools
from langgraph.pregel._messages import StreamMessagesHandler as StreamMessagesHandler
from langgraph.pregel._messages import graph_namespace as graph_namespace
from langgraph_sdk import Auth
from langgraph_sdk._async import client as sdk_client
from langgraph_sdk.runtime import _ExecutionRuntime, _ReadRuntime

# Keys of a task's `configurable`.
CHECKPOINTER_KEY: str = _constants.CONFIG_KEY_CHECKPOINTER
RESUMING_KEY: str = _constants.CONFIG_KEY_RESUMING
RESUME_MAP_KEY: str = _constants.CONFIG_KEY_RESUME_MAP
RUNTIME_KEY: str = _constants.CONFIG_KEY_RUNTIME
SCRATCHPAD_KEY: str = _constants.CONFIG_KEY_SCRATCHPAD
SEND_KEY: str = _constants.CONFIG_KEY_SEND
STREAM_KEY: str = _constants.CONFIG_KEY_STREAM
TASK_ID_KEY: str = _constants.CONFIG_KEY_TASK_ID

# Channels, and the id under which writes of no task are stored.
TASKS_CHANNEL: str = _constants.TASKS
BRANCH_PREFIX, JOIN_PREFIX = "branch:to:", "join:"
ROOT_CHANNEL = "__root__"
NULL_TASK_ID: str = _constants.NULL_TASK_ID
OVERWRITE_KEY: str = _constants.OVERWRITE
"""A JSON update with this key, or with it as its `type`, passes by a channel's reducer."""
CACHED_UPDATE_KEY = "__metadata__"
"""It marks the update of a task that had finished before the graph was resumed."""

DeltaSnapshot = _DeltaSnapshot

StreamingHandler = _streaming._StreamingCallbackHandler
"""A callback handler of this class makes models stream, and is offered what each runnable streams."""
TOOL_OUTPUT_WRITER = _tools._tool_call_writer
"""It holds the function that `ToolRuntime.emit_output_delta` calls."""
ExecutionRuntime, ReadRuntime = _ExecutionRuntime, _ReadRuntime
ensure_config, patch_configurable = _config.ensure_config, _config.patch_configurable

Function = Callable[..., Any]


class Hook(NamedTuple):
    """A function of a library that Stepwell replaces. Replacing it again starts from the library's own."""

    owner: Any
    name: str

    @property
    def original(self) -> Function:
        function: Function = inspect.unwrap(getattr(self.owner, self.name))
        return function

    def wrap(self, make: Callable[[Function], Function]) -> None:
        """Put what `make` returns in the place of the function that it is given."""
        wrapper = functools.wraps(original := self.original)(make(original))
        is_static = isinstance(inspect.getattr_static(self.owner, self.name), staticmethod)
        setattr(self.owner, self.name, staticmethod(wrapper) if is_static else wrapper)

    def surround(self, context: Callable[..., AbstractContextManager[Any]]) -> None:
        """Run the function, sync or async, in the context that its arguments give."""

        def make(original: Function) -> Function:
            def run(*args: Any, **options: Any) -> Any:
                with context(*args, **options):
                    return original(*args, **options)

            async def arun(*args: Any, **options: Any) -> Any:
                with context(*args, **options):
                    return await original(*args, **options)

            return arun if inspect.iscoroutinefunction(original) else run

        self.wrap(make)


def _hooks(owner: object, *names: str) -> tuple[Hook, ...]:
    return tuple(Hook(owner, name) for name in names)


# Graphs and their tasks.
START_GRAPH = Hook(_loop.PregelLoop, "__init__")
BEGIN_SUPERSTEP = Hook(_loop.PregelLoop, "tick")
APPLY_WRITES = Hook(_loop, "apply_writes")
ACCEPT_TASK_CALL = Hook(_loop.PregelLoop, "accept_push")
LOAD_OR_SAVE_CHECKPOINT = (
    *_hooks(_loop.SyncPregelLoop, "__enter__", "_put_checkpoint_after_previous"),
    *_hooks(_loop.AsyncPregelLoop, "__aenter__", "_put_checkpoint_after_previous"),
)
MAKE_CHECKPOINT_ID = Hook(checkpoint_base, "uuid6"), Hook(_checkpoint, "uuid6")
RUN_TASK = _hooks(_runner, "run_with_retry", "arun_with_retry")
BEGIN_TASK_RETRY = Hook(_retry, "_reset_interrupt_counter")
RUN_TIMED_TASK_TRY = Hook(_retry, "_arun_with_timeout")
WAIT_FOR_IDLE_TIMEOUT = Hook(_retry._TimedAttemptScope, "wait_for_idle_timeout")

TASK_NOTE = re.compile("During task with name '(.*)' and id")
"""LangGraph adds such a note to an error for each task that it leaves, from the innermost."""
FALL_BACK_ON_STORED_VALUES = Hook(jsonplus, "_reconstruction_fallback")
"""The serializer calls this for an object that it cannot rebuild, with its module, class and values, and the error."""

# Tools and retries.
PARSE_TOOL_CALLS = Hook(ToolNode, "_parse_input")
RUN_TOOL_MIDDLEWARE = _hooks(ToolNode, "_run_one", "_arun_one")
EXECUTE_TOOL = _hooks(ToolNode, "_execute_tool_sync", "_execute_tool_async")
HANDLE_TOOL_ERROR = Hook(tools_base, "_handle_tool_error")
RUN_WITH_RETRY = _hooks(RunnableRetry, "_invoke", "_ainvoke")
BEGIN_RETRY_ATTEMPT = Hook(RunnableRetry, "_patch_config")

# `stream_events(version="v3")` bypasses a model's public methods, and reaches the provider through these.
STREAM_MODEL_EVENTS = _hooks(BaseChatModel, "_iter_v2_events", "_aiter_v2_events")

ANTHROPIC_CLIENTS = ("_client", "_async_client")
"""The attributes in which ChatAnthropic keeps its SDK clients."""


class _Saved:
    """Stands for the future of a checkpoint, sync or async, that has been stored."""

    def result(self) -> None:
        return None

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


def skip_checkpoint_waits(loop: Any) -> None:
    """Under `durability="sync"`, a graph with no checkpointer waits for a future that LangGraph never sets."""
    loop._put_checkpoint_fut = _Saved()


def break_cycle(loop: Any) -> None:
    """Let a graph's loop that has ended be freed at once. It holds a bound method of itself."""
    # One that has saved nothing has outlived its run, and would fail for want of that future.
    if hasattr(loop, "_put_checkpoint_fut"):
        loop._checkpointer_put_after_previous = None


def write_between_tasks(loop: Any, channel: str, value: Any) -> None:
    """Write to a channel as no task, which starts no node. The loop's next checkpoint holds the whole value."""
    writes = _algo.PregelTaskWrites((), _constants.INPUT, [(channel, value)], [])
    _algo.apply_writes(loop.checkpoint, loop.channels, [writes], loop.checkpointer_get_next_version, {})
    if channel in loop._delta_channel_names:
        loop._delta_channels_forced_snapshot.add(channel)


def swap_trigger(loop: Any, old: str, new: str) -> None:
    """Mark the edge to one node as followed, and follow one to another, between two supersteps."""
    edge, checkpoint = BRANCH_PREFIX + old, loop.checkpoint
    checkpoint["versions_seen"].setdefault(old, {})[edge] = checkpoint["channel_versions"][edge]
    write_between_tasks(loop, BRANCH_PREFIX + new, None)
    loop.updated_channels = {*loop.updated_channels, BRANCH_PREFIX + new}


def last_progress(attempt: Any) -> float:
    """Give the `time.monotonic` at which a node's timed attempt last wrote, streamed or called back."""
    return float(attempt._last_progress)


def to_messages(model: Any, input: Any) -> list[BaseMessage]:
    return list(model._convert_input(input).to_messages())


def combine_outputs(model: Any, outputs: list[Any]) -> Any:
    return model._combine_llm_outputs(outputs)


def describe_model(model: Any) -> Mapping[str, Any]:
    return dict(model._get_ls_params())


def requires_finish_reason(model: Any) -> bool:
    return bool(model._requires_finish_signal())


def fresh_event_stream(stream: Any) -> Any:
    """Give an empty stream of a model's events, for the same message as this one."""
    fresh = type(stream)(message_id=stream.message_id)
    fresh._generation_info = stream._generation_info
    return fresh


def join_tool_calls(pieces: Sequence[ToolCallChunk]) -> list[Any]:
    """Join the streamed pieces of tool calls, without closing arguments that break off."""
    return merge_lists([], *([piece] for piece in pieces)) or []


def is_sync_only(tool: BaseTool) -> bool:
    return type(tool)._arun is BaseTool._arun


def visible_arguments(tool: BaseTool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Leave out the arguments that are injected, and that a model therefore does not see."""
    return tool._filter_injected_args(arguments)


def check_arguments(tool: BaseTool, arguments: Any, model_call_id: str | None) -> None:
    """Raise what the tool itself would for these arguments, without running it."""
    tool._parse_input(arguments, model_call_id)


def came_from_argument_check(error: BaseException) -> bool:
    """Say whether a tool's `run` or `arun` raised this while it checked the arguments, before the tool's own code."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    names = [one.f_code.co_qualname for one in frames if not one.f_globals.get("__name__", "").startswith("stepwell_")]
    inner = next((name for name in names if name not in ("BaseTool.run", "BaseTool.arun")), "")
    return inner.endswith("._to_args_and_kwargs")


def authenticator_of(auth: Auth) -> Callable[..., Any] | None:
    """Give the function that `@auth.authenticate` has registered."""
    return auth._authenticate_handler


def auth_handler_for(auth: Auth, resource: str, action: str) -> Callable[..., Awaitable[Any]] | None:
    """Give the most specific of the `@auth.on` handlers that cover an action. Only that one is to be asked."""
    keys = (resource, action), (resource, "*"), ("*", action), ("*", "*")
    handlers = next((auth._handlers[key] for key in keys if key in auth._handlers), auth._global_handlers)
    return handlers[-1] if handlers else None


def use_sdk_transport(transport: type) -> None:
    """Make `langgraph_sdk.get_client()`, when it is given no URL, send through an instance of this class."""
    # Otherwise the SDK would import LangGraph's own server, where that is installed.
    os.environ["__LANGGRAPH_DEFER_LOOPBACK_TRANSPORT"] = "true"
    vars(sdk_client).update(get_asgi_transport=lambda: transport, _registered_transports=collections.deque(maxlen=0))
