"""The links that stop a model which keeps repeating its tool calls, after one notice."""

import itertools
from collections import Counter, defaultdict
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
from stepwell_scheduler.context.run_context import Scope

_MAX_STEPS = 96
"""The longest that a loop may get. With the steps that lead into it, that keeps it within a hundred."""
_MIN_REPEATS = 2
"""Making calls a second time is no loop, however many they are."""

_Request = tuple[str, bytes]
"""A tool, and the hash of its arguments."""


@dataclass(slots=True)
class _Round:
    """The steps since a model last saw tools' results."""

    results: list[tuple[_Request, bytes]] = field(default_factory=list)
    model_calls: int = 0
    nested: int = 0
    """The steps of the sub-agents that its tools called."""
    polled: bool = False
    """It called a tool with `polls = true`."""

    @property
    def steps(self) -> int:
        return len(self.results) + self.model_calls + self.nested


@dataclass(slots=True)
class _History:
    """What one conversation's tool calls have returned, and how long they have brought nothing new."""

    latest: dict[_Request, bytes] = field(default_factory=dict)
    repeats: Counter[_Request] = field(default_factory=Counter)
    """In how many rounds each call has been made since the last that brought something new."""
    steps: int = 0
    """The steps of those rounds."""
    warned: bool = False

    def add(self, round: _Round) -> None:
        if round.polled or any(self.latest.get(request) != result for request, result in round.results):
            self.repeats.clear()
            self.steps, self.warned = 0, False
        else:
            self.repeats.update({request for request, _ in round.results})
            self.steps += round.steps
        self.latest.update(round.results)

    def is_near_limit(self, round: _Round) -> bool:
        """Whether only one more round like this one fits."""
        if (passes := max(self.repeats.values(), default=0)) < _MIN_REPEATS:
            return False
        first_pass = self.steps / passes
        return first_pass + self.steps + 2 * round.steps > _MAX_STEPS


def _rounds(scope: Scope) -> defaultdict[tuple[str, ...], _Round]:
    """The round that is under way in each subgraph."""
    return defaultdict(_Round)


def _histories(scope: Scope) -> defaultdict[tuple[object, ...], _History]:
    """One for each subgraph and prompt, since sub-agents or branches that each make the same call are not looping."""
    return defaultdict(_History)


async def note_action(call: ToolCall, next: Next) -> Any:
    if not call.scope.agent.settings.detect_loops:
        return await next()
    _count_in_outer_rounds(call)
    if call.policy.polls:
        _round_of(call).polled = True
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


def _round_of(call: Call) -> _Round:
    return call.scope.part(_rounds)[tuple(call.namespace)]


def _count_in_outer_rounds(call: Call) -> None:
    for outer in {tuple(one.namespace): one for one in call.ancestors() if one.namespace != call.namespace}.values():
        _round_of(outer).nested += 1


def _note(call: Call, tool: str, asked: object, result: object) -> None:
    arguments, outcome = (digest(plain.to_json(one, sort=True).decode()) for one in (asked, result))
    _round_of(call).results.append(((tool, arguments), outcome))


def _note_invented_tools(call: ModelCall) -> None:
    """A ToolNode answers a call to a tool that does not exist by itself, so only the model's request shows it."""
    for message in itertools.takewhile(lambda one: isinstance(one, ToolMessage), reversed(call.input)):
        if getattr(message, "status", "") == "error" and "is not a valid tool" in message.text[:300]:
            _note(call, message.name or "", None, message.text)


async def stop_loops(call: ModelCall, next: Next) -> Any:
    if call.scope.agent.settings.detect_loops:
        _count_in_outer_rounds(call)
        _note_invented_tools(call)
        round = _round_of(call)
        round.model_calls += 1
        # A model inside a tool does not choose the next action.
        if round.results and not (call.parent and call.parent.task_id == call.task_id):
            _end_round(call)
    return await next()


def _end_round(call: ModelCall) -> None:
    round = call.scope.part(_rounds).pop(tuple(call.namespace), _Round())
    prompt = next((one.text for one in reversed(call.input) if isinstance(one, HumanMessage)), "")
    history = call.scope.part(_histories)[*call.namespace, hash(prompt)]
    history.add(round)
    if not (history.warned or history.is_near_limit(round)):
        return
    tools = " and ".join(sorted({tool for tool, _ in history.repeats}))
    fact = f"the last {history.steps} steps repeated {tools} with the same arguments and the same results"
    if history.warned:
        advice = "if that is meant, set `polls = true` for the tool"
        fail(call, RUN_REASON_LOOP, RunError(type="Loop", message=f"{fact}, after a warning; {advice}"))
    history.warned = True
    call.notice("loop", fact)
    call.input = _with_note(call.input, f"[Notice: {fact}. Try something else, or answer with what you have.]")


def _with_note(messages: list[BaseMessage], note: str) -> list[BaseMessage]:
    """On the last result, since providers differ on what may follow one."""
    if not messages or not isinstance(last := messages[-1], ToolMessage):
        return [*messages, HumanMessage(note)]
    old = last.content
    content = f"{old}\n\n{note}" if isinstance(old, str) else [*old, {"type": "text", "text": note}]
    return [*messages[:-1], last.model_copy(update={"content": content})]
