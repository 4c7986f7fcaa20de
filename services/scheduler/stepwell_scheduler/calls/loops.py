"""The links that notice a model repeating itself: first it is told, and then its run is stopped."""

import itertools
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langgraph.errors import GraphBubbleUp

from stepwell._wire.ids import digest
from stepwell.v1.run_pb2 import RUN_REASON_LOOP, RunError
from stepwell_scheduler import plain
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.call import Call, ModelCall, Next, ToolCall
from stepwell_scheduler.calls.stopping import fail
from stepwell_scheduler.runs.scope import Scope

_WINDOW = 5
_MAX_DISTINCT = 2


@dataclass(slots=True)
class _Trail:
    actions: deque[tuple[str, bytes, bytes]] = field(default_factory=lambda: deque(maxlen=_WINDOW))
    """The last tool calls: each one's tool, arguments and result."""
    warned: bool = False
    moved: bool = False
    """There has been an action since the last model call."""

    def is_looping(self) -> bool:
        distinct = set(self.actions)
        calls = {action[:2] for action in distinct}
        return len(self.actions) == _WINDOW and len(calls) == len(distinct) <= _MAX_DISTINCT


def _trails(scope: Scope) -> defaultdict[tuple[str, ...], _Trail]:
    """One for each subgraph, since sub-agents that each make the same call once are not looping."""
    return defaultdict(_Trail)


async def note_action(call: ToolCall, next: Next) -> Any:
    if not call.scope.agent.settings.detect_loops or call.policy.polls:
        return await next()
    asked = call.input
    try:
        result = await next()
    except GraphBubbleUp:
        raise
    except Exception as error:
        _note(call, call.step.name, asked, repr(error))
        raise
    message = outcomes.message_in(result)
    # The marker in a result that was cut names its call.
    seen = plain.to_json(message.content if message else result, sort=True).decode().replace(call.step.call_id, "")
    _note(call, call.step.name, asked, seen)
    return result


def _note(call: Call, tool: str, asked: object, result: object) -> None:
    arguments, outcome = (digest(plain.to_json(one, sort=True).decode()) for one in (asked, result))
    trail = call.scope.part(_trails)[tuple(call.namespace)]
    trail.actions.append((tool, arguments, outcome))
    trail.moved = True


def _note_invented_tools(call: ModelCall) -> None:
    """A ToolNode answers a call to a tool that does not exist by itself, so only the model's request shows it."""
    for message in itertools.takewhile(lambda one: isinstance(one, ToolMessage), reversed(call.input)):
        if getattr(message, "status", "") == "error" and "is not a valid tool" in message.text[:300]:
            _note(call, message.name or "", None, message.text)


async def stop_loops(call: ModelCall, next: Next) -> Any:
    if call.scope.agent.settings.detect_loops:
        _note_invented_tools(call)
    trail = call.scope.part(_trails).get(tuple(call.namespace))
    # A model inside a tool does not choose the next action.
    if trail is None or not trail.moved or (call.parent and call.parent.task_id == call.task_id):
        return await next()
    trail.moved = False
    warned, trail.warned = trail.warned, trail.is_looping()
    if trail.warned:
        tools = " and ".join(sorted({action[0] for action in trail.actions}))
        fact = f"the last {_WINDOW} tool calls repeated {tools} with the same arguments and the same results"
        if warned:
            advice = "if that is meant, set `polls = true` for the tool"
            fail(call, RUN_REASON_LOOP, RunError(type="Loop", message=f"{fact}, after a warning; {advice}"))
        call.notice("loop", fact)
        call.input = _with_note(call.input, f"[Notice: {fact}. Try something else, or answer with what you have.]")
    return await next()


def _with_note(messages: list[BaseMessage], note: str) -> list[BaseMessage]:
    """On the last result, since providers differ on what may follow one."""
    if not messages or not isinstance(last := messages[-1], ToolMessage):
        return [*messages, HumanMessage(note)]
    old = last.content
    content = f"{old}\n\n{note}" if isinstance(old, str) else [*old, {"type": "text", "text": note}]
    return [*messages[:-1], last.model_copy(update={"content": content})]
