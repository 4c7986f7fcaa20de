"""What a tool returned or raised, to and from the journal. Nothing is pickled.

A result is [value, channel writes, interrupts answered], as `exact.py` encodes it: a leaf payload, or a tree if it is
large, since a handoff's holds the whole conversation. Format 1 has a fourth item, which says that the value is a tuple.
An exception is a leaf payload of [module, class, text, arguments, attributes].
"""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from stepwell._tools import failures
from stepwell.errors import InputTooLarge
from stepwell.v1.checkpoint_pb2 import Blob
from stepwell.v1.journal_pb2 import CallOutcome
from stepwell_scheduler import plain
from stepwell_scheduler.calls import exact
from stepwell_scheduler.storage.values import ValueTree, pack, unpack

_SHARED_FROM_BYTES = 4096


class Result(NamedTuple):
    value: Any
    writes: list[tuple[str, Any]]
    """What the tool wrote to the graph's channels, besides returning."""
    answers: int
    """How many of its task's interrupts the tool consumed."""


def for_journal(result: Result, effect: str) -> CallOutcome | None:
    """None for a result that cannot be made again, of a tool that can simply run again."""
    try:
        data = exact.encode(list(result))
        if len(payload := _pack(data)) <= _SHARED_FROM_BYTES:
            return CallOutcome(result=payload)
        root = (values := ValueTree()).encode(data)
    except (exact.Unrestorable, InputTooLarge) as error:
        return _of_lost(result, error) if effect == "write" else None
    return CallOutcome(result=b"", root=root, nodes=[Blob(ref=ref, node=node) for ref, node in values.nodes.items()])


def of_result(result: Result) -> CallOutcome:
    """In one piece."""
    try:
        return CallOutcome(result=_pack(exact.encode(list(result))))
    except exact.Unrestorable as error:
        return _of_lost(result, error)


def _of_lost(result: Result, error: Exception) -> CallOutcome:
    """A write must count as done, whatever it returned."""
    return CallOutcome(result=pack([exact.lost(exact.Unrestorable(error)), [], result.answers]))


def _pack(data: Any) -> bytes:
    try:
        return pack(data)
    except TypeError as error:
        raise exact.Unrestorable(error) from None


def of_exception(error: BaseException) -> CallOutcome:
    name = [type(error).__module__, type(error).__name__, plain.to_text(str(error))]
    arguments, attributes = name[2:], {}
    with contextlib.suppress(exact.Unrestorable):
        _pack(encoded := exact.encode(list(error.args)))
        arguments = encoded
    for attribute, value in vars(error).items():
        try:
            _pack(encoded := exact.encode(value))
        except exact.Unrestorable as cause:
            encoded = exact.lost(cause)
        attributes[attribute] = encoded
    return CallOutcome(exception=pack([*name, arguments, attributes]))


def refused_arguments(error: BaseException) -> bool:
    """Whether LangChain raised this while it checked the arguments, so that the tool's own code never ran."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    names = [one.f_code.co_qualname for one in frames if not one.f_globals.get("__name__", "").startswith("stepwell_")]
    inner = next((name for name in names if name not in ("BaseTool.run", "BaseTool.arun")), "")
    return inner.endswith("._to_args_and_kwargs")


def restore(outcome: CallOutcome, model_call_id: str | None) -> Result:
    """Raises what the tool raised, or Unrestorable. A result is addressed to the model's present id for the call."""
    if outcome.HasField("failure"):
        raise failures.from_wire(outcome.failure)
    if outcome.HasField("exception"):
        raise _restore_exception(outcome.exception)
    values = ValueTree()
    values.nodes = {blob.ref: blob.node for blob in outcome.nodes}
    value, writes, answers, *is_tuple = exact.decode(
        values.decode(outcome.root) if outcome.root else unpack(outcome.result)
    )
    result = Result(tuple(value) if any(is_tuple) else value, writes, answers)
    if model_call_id is not None and (message := message_in(result.value)):
        message.tool_call_id = str(model_call_id)
    return result


def as_message(outcome: CallOutcome, tool: str, model_call_id: str) -> ToolMessage:
    kind = outcome.WhichOneof("value")
    with contextlib.suppress(exact.Unrestorable):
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
    module, name, text, arguments, encoded = unpack(stored)
    arguments, attributes, lost = exact.decode(arguments), {}, {}
    for attribute, value in encoded.items():
        try:
            attributes[attribute] = exact.decode(value)
        except exact.Unrestorable as cause:
            lost[attribute] = f"; this error is replayed from the journal, where {cause}"

    def refuse(_: object, attribute: str) -> NoReturn:
        raise AttributeError(f"{name!r} object has no attribute {attribute!r}{lost.get(attribute, '')}")

    cls = getattr(sys.modules.get(module), name, None)
    base = cls if isinstance(cls, type) and issubclass(cls, Exception) else Exception
    with contextlib.suppress(Exception):
        error = base.__new__(base)
        error.args, error.__dict__ = tuple(arguments), attributes
        if base is cls and str(error) == text and not lost:
            return error
    for parent in (one for one in base.__mro__ if issubclass(one, Exception)):
        with contextlib.suppress(Exception):
            twin: type[Exception] = type(
                name, (parent,), {"__module__": module, "__str__": lambda _: text, "__getattr__": refuse}
            )
            error = twin.__new__(twin)
            error.args, error.__dict__ = tuple(arguments), attributes
            return error
    return Exception(text)
