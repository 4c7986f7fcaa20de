"""Stops a model that keeps repeating its tool calls, after one notice."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import INVALID_TOOL_NAME_ERROR_TEMPLATE

from stepwell._config import Settings
from stepwell._wire.ids import digest
from stepwell.v1.run_pb2 import RUN_REASON_LOOP, RunError
from stepwell_scheduler import plain
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.stopping import fail
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import AgentSpec, RunContext
from stepwell_scheduler.policies.policy import Links, Policy, Services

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
        """Say whether only one more round like this one fits."""
        if (passes := max(self.repeats.values(), default=0)) < _MIN_REPEATS:
            return False
        first_pass = self.steps / passes
        return first_pass + self.steps + 2 * round.steps > _MAX_STEPS


class _RunActions:
    """What one run's tool calls have asked and returned."""

    def __init__(self, run: RunContext, services: Services) -> None:
        self.rounds: defaultdict[tuple[str, ...], _Round] = defaultdict(_Round)
        """The round that is under way in each subgraph."""
        self.histories: defaultdict[tuple[object, ...], _History] = defaultdict(_History)
        """One for each subgraph and prompt, since sub-agents or branches that each make the same call do not loop."""

    def round_of(self, call: Call) -> _Round:
        return self.rounds[tuple(call.site.namespace)]

    def count_in_outer_rounds(self, call: Call) -> None:
        for namespace in {tuple(one.site.namespace) for one in call.ancestors()} - {tuple(call.site.namespace)}:
            self.rounds[namespace].nested += 1

    def note(self, call: Call, tool: str, asked: object, result: object) -> None:
        arguments, outcome = (digest(plain.to_json(one, sort=True).decode()) for one in (asked, result))
        self.round_of(call).results.append(((tool, arguments), outcome))


class LoopDetector(Policy):
    """Notes each tool call's arguments and result, and looks for a repeat whenever the model is about to see them."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._runs = services.per_run(_RunActions)

    @classmethod
    def applies_to(cls, agent: AgentSpec, settings: Settings) -> bool:
        return agent.settings.detect_loops

    def links(self) -> Links:
        return Links(model=self._stop_loops, tool=self._note_action)

    async def _note_action(self, call: ToolCall, next: Next) -> Any:
        actions, asked = self._runs.of(call.run), call.input
        actions.count_in_outer_rounds(call)
        if call.policy.polls:
            actions.round_of(call).polled = True
            return await next()
        try:
            result = await next()
        except GraphBubbleUp:
            raise
        except Exception as error:
            actions.note(call, call.step.name, asked, repr(error))
            raise
        message = outcomes.message_in(result)
        seen = plain.to_json(message.content if message else result, sort=True).decode()
        # The marker in a result that was cut names its call.
        actions.note(call, call.step.name, asked, seen.replace(call.step.call_id, ""))
        return result

    async def _stop_loops(self, call: ModelCall, next: Next) -> Any:
        actions = self._runs.of(call.run)
        actions.count_in_outer_rounds(call)
        for message in _answers_to_invented_tools(call.input):
            actions.note(call, message.name or "", None, message.text)
        round = actions.round_of(call)
        round.model_calls += 1
        # A model inside a tool does not choose the next action.
        if round.results and not (call.parent and call.parent.site.task_id == call.site.task_id):
            _end_round(call, actions)
        return await next()


def _answers_to_invented_tools(messages: list[BaseMessage]) -> Iterator[BaseMessage]:
    """A ToolNode answers a call to a tool that does not exist by itself, so only the model's request shows it."""
    opening = INVALID_TOOL_NAME_ERROR_TEMPLATE.partition("{available_tools}")[0]
    for message in itertools.takewhile(lambda one: isinstance(one, ToolMessage), reversed(messages)):
        if isinstance(message.content, str) and message.content.startswith(opening.format(requested_tool=message.name)):
            yield message


def _end_round(call: ModelCall, actions: _RunActions) -> None:
    round = actions.rounds.pop(tuple(call.site.namespace), _Round())
    prompt = next((one.text for one in reversed(call.input) if isinstance(one, HumanMessage)), "")
    history = actions.histories[*call.site.namespace, hash(prompt)]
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
    if call.verbatim:
        call.decide("loop", "the model cannot be warned, since its SDK's request goes out as the graph has written it")
        return
    call.input = _with_note(call.input, f"[Notice: {fact}. Try something else, or answer with what you have.]")


def _with_note(messages: list[BaseMessage], note: str) -> list[BaseMessage]:
    """Add the note to the last result, since providers differ on what may follow one."""
    if not messages or not isinstance(last := messages[-1], ToolMessage):
        return [*messages, HumanMessage(note)]
    old = last.content
    content = f"{old}\n\n{note}" if isinstance(old, str) else [*old, {"type": "text", "text": note}]
    return [*messages[:-1], last.model_copy(update={"content": content})]
