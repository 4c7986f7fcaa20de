"""What a tool returned or raised, to and from the journal. Nothing is pickled.

A result is a leaf payload of [value, channel writes, interrupts answered, whether the value is a tuple].
An exception is one of [module, class, text, arguments, attributes].
"""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from stepwell._tools import failures
from stepwell.v1.journal_pb2 import CallOutcome
from stepwell_scheduler import plain
from stepwell_scheduler.checkpoints.values import pack, unpack


class Result(NamedTuple):
    value: Any
    writes: list[tuple[str, Any]]
    """What the tool wrote to the graph's channels, besides returning."""
    answers: int
    """How many of its task's interrupts the tool consumed."""


def of_result(result: Result) -> CallOutcome:
    try:
        return CallOutcome(result=pack([*result, type(result.value) is tuple]))
    except TypeError:
        # A write must count as done, even if only its JSON form can be kept.
        value = result.value
        is_message = isinstance(value, ToolMessage)
        simple = orjson.loads(plain.to_json(value.artifact if is_message else value))
        kept = value.model_copy(update={"artifact": simple}) if is_message else simple
        return CallOutcome(result=pack([kept, [], result.answers, False]))


def of_exception(error: BaseException) -> CallOutcome:
    name = [type(error).__module__, type(error).__name__, plain.to_text(str(error))]
    try:
        return CallOutcome(exception=pack([*name, list(error.args), vars(error)]))
    except TypeError:
        return CallOutcome(exception=pack([*name, name[2:], {}]))


def refused_arguments(error: BaseException) -> bool:
    """Whether LangChain raised this while it checked the arguments, so that the tool's own code never ran."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    names = [one.f_code.co_qualname for one in frames if not one.f_globals.get("__name__", "").startswith("stepwell_")]
    inner = next((name for name in names if name not in ("BaseTool.run", "BaseTool.arun")), "")
    return inner.endswith("._to_args_and_kwargs")


def restore(outcome: CallOutcome, model_call_id: str | None) -> Result:
    """Raises what the tool raised. A result is addressed to the model's present id for the call."""
    if outcome.HasField("failure"):
        raise failures.from_wire(outcome.failure)
    if outcome.HasField("exception"):
        raise _restore_exception(outcome.exception)
    value, writes, answers, is_tuple = unpack(outcome.result)
    result = Result(tuple(value) if is_tuple else value, writes, answers)
    if model_call_id is not None and (message := message_in(result.value)):
        message.tool_call_id = str(model_call_id)
    return result


def as_message(outcome: CallOutcome, tool: str, model_call_id: str) -> ToolMessage:
    kind = outcome.WhichOneof("value")
    if kind == "result" and (message := message_in(restore(outcome, model_call_id).value)):
        return message
    if kind == "exception":
        text = "Error: {1}: {2}".format(*unpack(outcome.exception))
    elif kind == "failure":
        text = f"Error: {outcome.failure.message}"
    else:
        text = "Done." if kind == "result" else outcome.settled_result or outcome.settled_error
    failed = kind not in ("result", "settled_result")
    return ToolMessage(text, name=tool, tool_call_id=model_call_id, status="error" if failed else "success")


def message_in(result: Any) -> ToolMessage | None:
    """The part of a tool's result that the model reads."""
    return next(_tool_messages(result), None)


def _tool_messages(value: Any) -> Iterator[ToolMessage]:
    """The last first: a handoff's update holds the whole conversation, and its own result at the end."""
    if isinstance(value, ToolMessage):
        yield value
    elif isinstance(value, Command):
        yield from _tool_messages(value.update)
    elif isinstance(value, list | dict):
        for item in reversed(value.values() if isinstance(value, dict) else value):
            yield from _tool_messages(item)


def _restore_exception(stored: bytes) -> Exception:
    """Of the same class, so that the graph's handlers match it. Its constructor is skipped."""
    module, name, text, arguments, attributes = unpack(stored)
    cls = getattr(sys.modules.get(module), name, None)
    base = cls if isinstance(cls, type) and issubclass(cls, Exception) else Exception
    with contextlib.suppress(Exception):
        error = base.__new__(base)
        error.args, error.__dict__ = tuple(arguments), attributes
        if base is cls and str(error) == text:
            return error
    for parent in (one for one in base.__mro__ if issubclass(one, Exception)):
        with contextlib.suppress(Exception):
            twin: type[Exception] = type(name, (parent,), {"__module__": module, "__str__": lambda _: text})
            error = twin.__new__(twin)
            error.args, error.__dict__ = tuple(arguments), attributes
            return error
    return Exception(text)
