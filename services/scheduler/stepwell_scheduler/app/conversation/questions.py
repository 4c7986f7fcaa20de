"""What a paused run asks, in words and as data, and a caller's text or data as the value that resumes it."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from stepwell._auth.principal import Role
from stepwell._tools.arguments import schema_of
from stepwell._wire import user_json
from stepwell.errors import InvalidArgument
from stepwell.v1 import run_pb2
from stepwell.v1.run_pb2 import Run
from stepwell.v1.tool_pb2 import ToolCall
from stepwell_scheduler.app import pauses
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.rewind import declared_tools

_DECISIONS = dict.fromkeys(("yes", "y", "approve", "approved", "true"), True) | dict.fromkeys(
    ("no", "n", "reject", "rejected", "false"), False
)
_WORDING_KEYS = ("question", "message", "prompt", "description")


@dataclass(frozen=True, slots=True)
class Question:
    """One thing that a paused run waits for."""

    id: str
    kind: Literal["interrupt", "approval", "pause"]
    """An approval is Stepwell's or HumanInTheLoopMiddleware's. A pause, such as for a budget, takes no answer."""
    text: str
    value: Any
    """The interrupt's value, as LangGraph's clients get it."""
    may_answer: bool
    """False for a pause, and for an approval that takes an approver if the caller is none."""
    schema: dict[str, Any] | None = None
    """The JSON Schema of an answer, if the graph gave `interrupt` a `response_schema`."""

    def answer(self, given: Any) -> Any:
        """Give what the graph gets. An approval takes yes or no, as a word or a boolean, or else its decisions."""
        if self.kind != "approval":
            return _fitted(given, self.schema) if self.schema else given
        if isinstance(given, dict):
            return given
        approves = _DECISIONS.get(given.strip().rstrip(".!").lower()) if isinstance(given, str) else given
        if not isinstance(approves, bool):
            raise InvalidArgument('the run waits for an approval; answer "approve" or "reject"')
        return self.decided(approves)

    def decided(self, approves: bool, comment: str = "") -> dict[str, Any]:
        """Give the same decision on each of an approval's tool calls. The model is told a rejection's comment."""
        decision = {"type": "approve"} if approves else {"type": "reject"} | ({"message": comment} if comment else {})
        return {"decisions": [decision] * len(self.value["action_requests"])}


async def questions_of(client: ClientCall, run: Run) -> list[Question]:
    """Takes a run that an operation has given the caller. One that is paused has at least one question."""
    if run.state != run_pb2.RUN_STATE_PAUSED:
        return []
    if run.reason == run_pb2.RUN_REASON_INTERRUPT and run.interrupts:
        schemas = {one.interrupt.id: one.schema_json for one in (await client.read_run(run.id)).run.questions}
        return [
            _interrupt(one.id, json.loads(one.value_json), json.loads(schemas.get(one.id) or "null"))
            for one in run.interrupts
        ]
    own = await pauses.own_interrupt(client, run)
    if not _is_approval(value := own["value"]):
        text = value["message"] or "The run stopped at a breakpoint. A run with no input continues it."
        return [Question(own["id"], "pause", text, value, may_answer=False)]
    may_decide = client.caller.has(Role.APPROVER) or await are_own_repeats(
        client, await pauses.awaiting_approval(client, run)
    )
    return [Question(own["id"], "approval", _approval_text(value), value, may_decide)]


async def are_own_repeats(client: ClientCall, calls: Sequence[ToolCall]) -> bool:
    """Whoever may go back may say whether to risk a repeat. Any other decision takes an approver."""
    settings, closed = client.settings, set[str]()
    if not client.caller.grants(settings.end_users).repeat_writes:
        closed = await declared_tools(client.api.peers, client.caller.tenant, settings.tools)
    return all(call.approval.may_repeat and call.tool not in closed for call in calls)


def as_resume(questions: Sequence[Question], given: Any) -> dict[str, Any] | None:
    """Give a turn's `resume` for a caller's text or data. Several questions take their answers by id.

    A pause that asks nothing gives None, which continues the run. Who may decide is left to `start_turn`.
    """
    asked = {one.id: one for one in questions if one.kind != "pause"}
    if not asked:
        return None
    if given is None:
        raise InvalidArgument("the run waits for an answer; send text or data")
    if not pauses.is_by_id(given):
        if len(asked) > 1:
            raise InvalidArgument(f"the run asks {len(asked)} questions; answer them by id: {', '.join(asked)}")
        given = dict.fromkeys(asked, given)
    if unknown := given.keys() - asked.keys():
        raise InvalidArgument(f"the run has no question {min(unknown)!r}; its ids are: {', '.join(asked)}")
    return {id: asked[id].answer(one) for id, one in given.items()}


def _fitted(given: Any, schema: dict[str, Any]) -> Any:
    """A wrong answer would fail the run. Text that the schema has no room for is read as JSON, or as yes or no."""
    try:
        validator = schema_of(json.dumps(schema))
    except ValueError:
        return given
    readings = [given]
    if isinstance(given, str):
        with contextlib.suppress(InvalidArgument):
            readings.append(user_json.parse("the answer", given))
        readings.append(_DECISIONS.get(given.strip().lower(), given))
    for reading in readings:
        if not validator.problems(reading):
            return reading
    raise InvalidArgument(f"the answer does not fit the question's schema: {'; '.join(validator.problems(given))}")


def _interrupt(id: str, value: Any, schema: dict[str, Any] | None) -> Question:
    if _is_approval(value):
        return Question(id, "approval", _approval_text(value), value, may_answer=True)
    text = value if isinstance(value, str) else _as_text(value)
    if isinstance(value, dict) and (key := next((k for k in _WORDING_KEYS if isinstance(value.get(k), str)), None)):
        rest = {name: one for name, one in value.items() if name != key}
        text = f"{value[key]}\n{_as_text(rest)}" if rest else value[key]
    return Question(id, "interrupt", text, value, may_answer=True, schema=schema)


def _is_approval(value: Any) -> bool:
    match value:
        case {"action_requests": [_, *_] as actions, "review_configs": _}:
            return all(isinstance(one, dict) and "name" in one for one in actions)
    return False


def _approval_text(value: dict[str, Any]) -> str:
    lines = []
    for action in value["action_requests"]:
        lines.append(f"Approve {action['name']} with {_as_text(action.get('args', {}))}?")
        if (why := action.get("description")) and why != f"{action['name']} needs approval":
            lines.append(str(why))
    return "\n".join(lines)


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
