"""Coerces, checks and perhaps repairs the arguments that a model gave."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.utils.json import parse_json_markdown

from stepwell._tools.arguments import Schema, schema_of
from stepwell_scheduler import plain
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.imports import load_model
from stepwell_scheduler.policies.policy import Links, Policy, Services
from stepwell_scheduler.policies.validation.schemas import schema_text
from stepwell_scheduler.storage.journal import read_journal


class _RepairModels:
    """The models that tools' policies name as their `repair_model`."""

    def __init__(self, services: Services) -> None:
        settings = services.settings
        users = {policy.repair_model: tool for tool, policy in settings.tools.items() if policy.repair_model}
        self.by_name = {name: load_model(f"tool {tool!r}", name, settings.root) for name, tool in users.items()}


class ArgumentValidation(Policy):
    """Keeps arguments that do not fit a tool's schema from the tool, and tells the model what is wrong."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._repair_models = services.shared(_RepairModels).by_name
        self._peers = services.peers
        self._bridge = services.bridge

    def links(self) -> Links:
        return Links(tool=self._check)

    async def _check(self, call: ToolCall, next: Next) -> Any:
        call.schema = call.schema or schema_text(call.tool)
        # A node's own call to its own tool is the programmer's business, as is a tool that handles its own errors.
        if not call.schema or not (call.hosted or (call.model_call_id is not None and isinstance(call.input, dict))):
            return await next()
        schema = schema_of(call.schema)
        try:
            arguments, problem = schema.check(call.step.name, call.input)
        except ValueError:  # Middleware has put an object that is not JSON among the arguments.
            return await next()
        if problem is None:
            call.input = arguments
        # A pydantic model can be more lenient than its JSON Schema, and a call that worked without Stepwell still must.
        elif call.hosted or not (call.tool.handle_validation_error or call.tool_accepts_input()):
            if (repaired := await self._repair(call, schema, problem)) is None:
                call.step.error.type, call.step.error.message = "InvalidArguments", plain.to_text(problem)
                call.stamp()
                call.step.usage.steps = 1
                call.run.trace.step(call.step, call.input_ref())
                return call.answer(problem, error=True)
            # A repair may come out differently next time, so the model's own arguments name the call.
            call.identity, call.input = call.input, repaired
            call.decide("validation", f"{call.policy.repair_model} repaired the arguments")
            call.needs_approval = call.effect == "write" and not set(_leaves(repaired)) <= set(_leaves(arguments))
        return await next()

    async def _repair(self, call: ToolCall, schema: Schema, problem: str) -> dict[str, Any] | None:
        if (model := self._repair_models.get(call.policy.repair_model or "")) is None:
            return None
        if call.run.claim.run.checkpoint_id and (earlier := await self._earlier_repair(call)):
            return earlier
        task = {"arguments": call.input, "schema": json.loads(schema.text), "problem": problem}
        prompt = (
            "Correct these tool arguments so that they fit the schema. Keep every value that you can, and add none "
            f"that is not there. Reply with the corrected JSON object alone.\n{plain.to_json(task).decode()}"
        )
        try:
            reply = parse_json_markdown((await call.ask(model, [HumanMessage(prompt)])).text, parser=json.loads)
        except Exception:
            return None
        repaired, still_wrong = schema.check(call.step.name, reply)
        return None if still_wrong else repaired

    async def _earlier_repair(self, call: ToolCall) -> dict[str, Any] | None:
        """Give what was made of these arguments before a pause or a crash, and perhaps approved since."""
        entries = await self._bridge.call(read_journal(self._peers, call.run.checkpoints.session, call.run.id))
        place = call.site.task_id, call.model_call_id, call.step.name
        same = [one.call for one in entries if (one.origin.task_id, one.origin.model_call_id, one.call.tool) == place]
        return json.loads(same[0].arguments_json) if len(same) == 1 and call.model_call_id else None


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield str(value).strip().casefold()
