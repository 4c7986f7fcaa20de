"""Marks each try of a node's `RetryPolicy`, of a tool's middleware, and of `Runnable.with_retry`."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.runnables.retry import RunnableRetry
from langgraph.prebuilt import ToolNode
from langgraph.pregel import _retry, _runner

from stepwell_scheduler.calls import tries
from stepwell_scheduler.calls.call import SCOPE

_TASK: ContextVar[Any] = ContextVar("stepwell_task", default=None)
_SOLE_CALL_OF: ContextVar[str] = ContextVar("stepwell_sole_call_of", default="")


def is_sole_call(task_id: str) -> bool:
    """Whether the task is a ToolNode's, and has one tool call to make."""
    return _SOLE_CALL_OF.get() == task_id


def instrument_retries() -> None:
    for name in ("run_with_retry", "arun_with_retry"):
        _surround(_runner, name, _task)
    _surround(_retry, "_reset_interrupt_counter", lambda _: _try_of(_TASK.get()))
    for name in ("_run_one", "_arun_one"):
        _surround(ToolNode, name, lambda node, *_, **__: tries.retryable(node))
    for name in ("_execute_tool_sync", "_execute_tool_async"):
        _surround(ToolNode, name, lambda node, *_, **__: _try_of(node))
    for name in ("_invoke", "_ainvoke"):
        _surround(RunnableRetry, name, lambda *_, run_manager, **__: tries.retryable(run_manager))
    for name in ("batch", "abatch"):
        _one_by_one(name)
    patch_config, parse = inspect.unwrap(RunnableRetry._patch_config), inspect.unwrap(ToolNode._parse_input)

    @functools.wraps(patch_config)
    def begin_attempt(config: Any, run_manager: Any, state: Any) -> Any:
        tries.begin_try(run_manager)
        return patch_config(config, run_manager, state)

    @functools.wraps(parse)
    def parse_input(node: ToolNode, input: Any) -> Any:
        calls, _ = parsed = parse(node, input)
        if (task := _TASK.get()) and len(calls) == 1 and getattr(task.proc, "steps", [task.proc])[0] is node:
            _SOLE_CALL_OF.set(task.id)
        return parsed

    RunnableRetry._patch_config = staticmethod(begin_attempt)  # type: ignore[method-assign, assignment]
    ToolNode._parse_input = parse_input  # type: ignore[method-assign, assignment]


@contextlib.contextmanager
def _task(task: Any, retry_policy: Any, *_: Any, **__: Any) -> Iterator[None]:
    token = _TASK.set(task)
    try:
        with tries.retryable(task) if task.retry_policy or retry_policy else contextlib.nullcontext():
            yield
    finally:
        _TASK.reset(token)


def _try_of(owner: object) -> contextlib.AbstractContextManager[None]:
    tries.begin_try(owner)
    return contextlib.nullcontext()


def _one_by_one(name: str) -> None:
    """In a run, each input of a batch is retried by itself, so that it finds its own earlier try."""
    together, apart = inspect.unwrap(getattr(RunnableRetry, name)), getattr(Runnable, name)

    @functools.wraps(together)
    def batch(*args: Any, **options: Any) -> Any:
        return (apart if SCOPE.get() else together)(*args, **options)

    setattr(RunnableRetry, name, batch)


def _surround(owner: object, name: str, context: Callable[..., contextlib.AbstractContextManager[None]]) -> None:
    """Runs a function, sync or async, in the context that its arguments give."""
    original = inspect.unwrap(getattr(owner, name))

    def run(*args: Any, **options: Any) -> Any:
        with context(*args, **options):
            return original(*args, **options)

    async def arun(*args: Any, **options: Any) -> Any:
        with context(*args, **options):
            return await original(*args, **options)

    setattr(owner, name, functools.wraps(original)(arun if inspect.iscoroutinefunction(original) else run))
