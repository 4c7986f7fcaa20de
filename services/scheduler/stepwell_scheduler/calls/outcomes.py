"""What a call returned or raised, in the form in which the journal and recordings store it. It pickles only if asked.

A result is [value, channel writes, interrupts answered], as `exact.py` encodes it: a leaf payload, or a tree if it is
large, since a handoff's holds the whole conversation. Format 1 has a fourth item, which says that the value is a tuple.
An exception is a leaf payload of [module, class, text, arguments, attributes].
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from langchain_core.messages import ToolMessage
from langgraph.types import Command, interrupt

from stepwell._tools import failures
from stepwell.errors import InputTooLarge
from stepwell.v1.checkpoint_pb2 import Blob
from stepwell.v1.journal_pb2 import CallOutcome
from stepwell_scheduler import plain
from stepwell_scheduler.calls import exact
from stepwell_scheduler.calls.tool_call import CallRejected, ToolCall
from stepwell_scheduler.storage.values import ValueTree, pack, unpack

_SHARED_FROM_BYTES = 4096
_FORMAT_1_CLASSES = {("stepwell_scheduler.calls.call", "Told"): CallRejected}
"""The exceptions that stored journals name otherwise."""


class Result(NamedTuple):
    """All that a tool's return did to its graph."""

    value: Any
    writes: list[tuple[str, Any]]
    """What the tool wrote to the graph's channels, besides returning."""
    answers: int
    """How many of its task's interrupts the tool consumed."""


def of_result(result: Result, *, as_tree: bool) -> CallOutcome:
    """With `as_tree`, a large result is stored in nodes that later ones can share.

    A result that cannot be made again is stored as lost, so that its call still counts as done.
    """
    try:
        return of_whole_result(result, as_tree=as_tree)
    except exact.Unrestorable as error:
        return CallOutcome(result=pack([exact.lost(error), [], result.answers]))


def of_whole_result(result: Result, *, as_tree: bool) -> CallOutcome:
    """Do as `of_result` does, but raise Unrestorable for a result that cannot be made again."""
    data = exact.encode(list(result))
    if len(payload := _pack(data)) <= _SHARED_FROM_BYTES or not as_tree:
        return CallOutcome(result=payload)
    try:
        root = (values := ValueTree()).encode(data)
    except InputTooLarge as error:
        raise exact.Unrestorable(error) from None
    return CallOutcome(result=b"", root=root, nodes=[Blob(ref=ref, node=node) for ref, node in values.nodes.items()])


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


def replay(call: ToolCall, outcome: CallOutcome) -> Any:
    """Do to the graph what the stored call did, and return its value. Raises what it raised, or Unrestorable."""
    result = restore(outcome, call.model_call_id)
    call.writes = result.writes
    if result.writes and call.site.write_channels:
        call.site.write_channels([(channel, value) for channel, value in result.writes])
    # LangGraph matches answers to interrupts by position, so the tool's own must be taken again.
    for _ in range(result.answers):
        interrupt(None)
    return result.value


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
    """Give the part of a tool's result that the model reads."""
    return next(_tool_messages(result), None)


def _tool_messages(value: Any) -> Iterator[ToolMessage]:
    """Yield the last first: a handoff's update holds the whole conversation, and its own result at the end."""
    if isinstance(value, ToolMessage):
        yield value
    elif isinstance(value, Command):
        yield from _tool_messages(value.update)
    elif isinstance(value, list | dict):
        for item in reversed(value.values() if isinstance(value, dict) else value):
            yield from _tool_messages(item)


def _restore_exception(stored: bytes) -> Exception:
    """Give an exception of the same class, so that the graph's handlers match it. Its constructor is skipped."""
    module, name, text, arguments, encoded = unpack(stored)
    attributes, lost = {}, {}
    for attribute, value in encoded.items():
        try:
            attributes[attribute] = exact.decode(value)
        except exact.Unrestorable as cause:
            lost[attribute] = f"; this error is replayed from the journal, where {cause}"

    def refuse(_: object, attribute: str) -> NoReturn:
        raise AttributeError(f"{name!r} object has no attribute {attribute!r}{lost.get(attribute, '')}")

    found = _FORMAT_1_CLASSES.get((module, name)) or getattr(sys.modules.get(module), name, None)
    base = found if isinstance(found, type) and issubclass(found, Exception) else Exception
    arguments = tuple(exact.decode(arguments))
    if base is found and not lost:
        # Its `__new__` and its `__str__` are a library's or the user's, and may need what the constructor does.
        with contextlib.suppress(Exception):
            if str(error := _bare(base, arguments, attributes)) == text:
                return error
    return look_alike(base, text, arguments, attributes, name=name, __module__=module, __getattr__=refuse)


def look_alike(
    base: type[Exception], text: str, arguments: tuple[Any, ...], attributes: dict[str, Any], name: str, **members: Any
) -> Exception:
    """Make an exception with this text, of a new class that derives from `base`, so that the same handlers match it.

    A class that cannot be subclassed, or made without arguments, such as pydantic's error, is replaced by its parent.
    """
    try:
        return _bare(type(name, (base,), members | {"__str__": lambda _: text}), arguments, attributes)
    except Exception:
        parent = next(one for one in base.__mro__[1:] if issubclass(one, Exception))
        return look_alike(parent, text, arguments, attributes, name, **members)


def _bare(kind: type[Exception], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> Exception:
    error = kind.__new__(kind)
    error.args, error.__dict__ = arguments, attributes
    return error
