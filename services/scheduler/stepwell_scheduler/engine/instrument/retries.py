"""Marks each try of a node's `RetryPolicy`, of a tool's middleware, and of `Runnable.with_retry`."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.runnables.retry import RunnableRetry
from langgraph.prebuilt import ToolNode

from stepwell_scheduler.calls import tries
from stepwell_scheduler.calls.strands import STRAND, Strand
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import ACTIVE_RUN, DURABLE_TASK_KEY
from stepwell_scheduler.engine.instrument.batches import instrument_batches

_TASK: ContextVar[Any] = ContextVar("stepwell_task", default=None)
_SOLE_CALL_OF: ContextVar[str] = ContextVar("stepwell_sole_call_of", default="")


def is_sole_call(task_id: str) -> bool:
    """Say whether the task is a ToolNode's, and has one tool call to make."""
    return _SOLE_CALL_OF.get() == task_id


def instrument_retries() -> None:
    for hook in compat.RUN_TASK:
        hook.surround(_task)
    compat.BEGIN_TASK_RETRY.surround(lambda _: _retry_of(_TASK.get()))
    for hook in compat.RUN_TOOL_MIDDLEWARE:
        hook.surround(lambda node, *_, **__: tries.retryable(node))
    for hook in compat.EXECUTE_TOOL:
        hook.surround(lambda node, *_, **__: _try_of(node))
    for hook in compat.RUN_WITH_RETRY:
        hook.surround(lambda *_, run_manager, **__: tries.retryable(run_manager))
    compat.BEGIN_RETRY_ATTEMPT.surround(lambda config, run_manager, state: _try_of(run_manager))
    compat.PARSE_TOOL_CALLS.wrap(_noting_sole_calls)
    instrument_batches()
    for name in ("batch", "abatch"):
        compat.Hook(RunnableRetry, name).wrap(_one_by_one)


def _noting_sole_calls(original: compat.Function) -> compat.Function:
    def parse(node: ToolNode, input: Any) -> Any:
        calls, _ = parsed = original(node, input)
        if (task := _TASK.get()) and len(calls) == 1 and getattr(task.proc, "steps", [task.proc])[0] is node:
            _SOLE_CALL_OF.set(task.id)
        return parsed

    return parse


def _one_by_one(together: compat.Function) -> compat.Function:
    """In a run, each input of a batch is retried by itself, so that it finds its own earlier try."""
    apart = getattr(Runnable, together.__name__)
    return lambda *args, **options: (apart if ACTIVE_RUN.get() else together)(*args, **options)


@contextlib.contextmanager
def _task(task: Any, retry_policy: Any, *_: Any, **__: Any) -> Iterator[None]:
    token, outer = _TASK.set(task), STRAND.set(_strand_of(task))
    try:
        with tries.retryable(task) if task.retry_policy or retry_policy else contextlib.nullcontext():
            yield
    finally:
        STRAND.reset(outer)
        _TASK.reset(token)


def _strand_of(task: Any) -> Strand | None:
    """The calls of a subgraph with no checkpoints are replayed to the task around it, so they stay on its strands."""
    is_durable = ACTIVE_RUN.get() and DURABLE_TASK_KEY not in task.config["configurable"]
    return Strand() if is_durable else STRAND.get()


def _retry_of(task: Any) -> contextlib.AbstractContextManager[None]:
    if task:
        STRAND.set(_strand_of(task))
    return _try_of(task)


def _try_of(owner: object) -> contextlib.AbstractContextManager[None]:
    tries.begin_try(owner)
    return contextlib.nullcontext()
