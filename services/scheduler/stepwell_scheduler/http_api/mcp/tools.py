"""An agent as a tool: its input schema, and what a call's arguments ask of it."""

import json
from typing import Any, NamedTuple

from mcp import types

from stepwell._tools.arguments import schema_of
from stepwell.errors import InvalidArgument
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.conversation.profiles import Profile, Schema, profile_for_turn
from stepwell_scheduler.app.end_users.keys import MESSAGES

_WHOLE_INPUT = "input"
_MESSAGE = {"type": "string", "description": "What to say to the agent."}
_SESSION = {
    "type": "string",
    "description": "The session_id of an earlier result, to continue that conversation. Leave it out for a new one.",
}
_RESUME = {
    "type": "object",
    "description": "Only when a result has said so: continues that run, and the other arguments are not used.",
    "properties": {"run_id": {"type": "string"}, "answer": {"description": "The answer to the run's question."}},
    "required": ["run_id"],
    "additionalProperties": False,
}


class Start(NamedTuple):
    """A call that asks for a new run."""

    input: Any
    session_id: str | None


class Resume(NamedTuple):
    """A call that comes back to a run, with an answer or only to hear how it went."""

    segment_id: str
    answer: Any = None


class AgentTool:
    """One agent, as one caller's tool. The graph's keys are its arguments, beside a few of Stepwell's own."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.name = profile.name
        self._takes_keys = profile.is_chat or "properties" in profile.input_schema
        self._input = profile.input_schema if self._takes_keys else _wrapped(profile.input_schema)
        taken = self._input.get("properties", {})
        self.message_key, self.session_key, self.resume_key = (
            f"stepwell_{key}" if key in taken else key for key in ("message", "session_id", "resume")
        )

    @property
    def schema(self) -> Schema:
        message = {self.message_key: _MESSAGE} if self.profile.is_chat else {}
        own = {self.session_key: _SESSION, self.resume_key: _RESUME}
        return self._input | {
            "type": "object",
            "properties": message | self._input.get("properties", {}) | own,
            "required": [*message, *self._input.get("required", ())],
        }

    def describe(self) -> types.Tool:
        description = self.profile.description or f"Runs the agent {self.name}."
        return types.Tool(name=self.name, description=description, input_schema=self.schema)

    def names_a_run(self, arguments: dict[str, Any]) -> bool:
        return isinstance(resume := arguments.get(self.resume_key), dict) and bool(resume.get("run_id"))

    def read(self, arguments: dict[str, Any]) -> Start | Resume:
        """Raises InvalidArgument, in words that let a model mend its call."""
        own = {self.session_key: _SESSION, self.resume_key: _RESUME}
        own |= {self.message_key: _MESSAGE} if self.profile.is_chat else {}
        # Some models fill in every argument, and leave empty those that they have no use for.
        given = self._checked({"properties": own}, {key: one for key, one in arguments.items() if key in own and one})
        if self.names_a_run(given):
            answer = given[self.resume_key].get("answer")
            return Resume(given[self.resume_key]["run_id"], None if answer == "" else answer)
        data = {key: one for key, one in arguments.items() if key not in own}
        # The clients of LangGraph's server give a chat its messages, which the schema leaves out.
        known = {*self._input.get("properties", data), *[MESSAGES] * self.profile.is_chat}
        if (unknown := data.keys() - known) and not self._input.get("additionalProperties"):
            listed = ", ".join(self.schema["properties"])
            raise InvalidArgument(f"{self.name} has no argument {min(unknown)!r:.80}; its arguments are: {listed}")
        messages = {MESSAGES: data.pop(MESSAGES)} if self.profile.is_chat and MESSAGES in data else {}
        data, text = self._checked(self._input, data) | messages, given.get(self.message_key)
        if self.profile.is_chat and not (text or data):
            raise InvalidArgument(f"{self.message_key} is missing; add it")
        input = self.profile.as_input(text, data if self._takes_keys else data[_WHOLE_INPUT])
        return Start(input, given.get(self.session_key) or None)

    def _checked(self, schema: Schema, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            validator = schema_of(json.dumps(schema))
        except ValueError:
            # The graph's own types still check what a schema that cannot be compiled does not.
            return arguments
        checked, problem = validator.check(self.name, arguments)
        if problem:
            raise InvalidArgument(f"{self.name} was not run: {'; '.join(validator.problems(checked))}")
        return dict(checked)


async def find_tool(client: ClientCall, name: str) -> AgentTool | None:
    if name not in client.api.graphs.agents or not client.guard.may_run(name):
        return None
    return AgentTool(await profile_for_turn(client, name))


def _wrapped(schema: Schema) -> Schema:
    """A tool's arguments are an object, and an entrypoint may take any one value."""
    inner = {word: one for word, one in schema.items() if word != "$defs"}
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {"properties": {_WHOLE_INPUT: inner}, "required": [_WHOLE_INPUT]} | definitions
