"""What the project's handlers are shown of a request about a thread, and how their changes reach that request."""

import copy
import json
from collections.abc import Mapping
from typing import Any

from stepwell._wire import user_json
from stepwell._wire.assistants import assistant_id_of, to_assistant_id
from stepwell._wire.names import name_of
from stepwell.errors import InvalidArgument
from stepwell.v1 import scheduler_pb2 as runs
from stepwell.v1 import session_pb2 as sessions
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import RunSpec
from stepwell_scheduler import plain
from stepwell_scheduler.app.authorization import as_handlers_id
from stepwell_scheduler.engine.run_config import check_config, is_reserved

WithAttributes = sessions.StartSessionRequest | sessions.SetAttributesRequest | sessions.ForkSessionRequest


class RunValue:
    """Holds a `RunsCreate` for a handler, and reads its changes afterwards.

    A graph gets each key of the context in its `configurable` too, and the reverse. So the handler sees all the keys in
    both, and what it does in one holds for the other.
    """

    def __init__(
        self, session_id: str | None, assistant: str, metadata: Any, config: Any, context: Any, **kwargs: Any
    ) -> None:
        self._config, self._context = config or {}, context
        own, given = self._config.get("configurable", {}), context if isinstance(context, dict) else {}
        if clash := next((key for key in own if key in given and given[key] != own[key]), None):
            raise InvalidArgument(f"context and config.configurable differ in {clash!r:.80}; give it in one of them")
        self._both = given | own
        shown: dict[str, Any] = {"metadata": {}} | self._config | {"configurable": self._both}
        kwargs = {"input": None, "command": None, **kwargs, "config": copy.deepcopy(shown)}
        self.value: dict[str, Any] = {
            "thread_id": as_handlers_id(session_id),
            "assistant_id": as_handlers_id(to_assistant_id(assistant)),
            "run_id": None,
            "status": "pending",
            "metadata": copy.deepcopy(metadata),
            "prevent_insert_if_inflight": False,
            "multitask_strategy": "enqueue",
            "if_not_exists": "create",
            "after_seconds": 0,
            "kwargs": kwargs | {"context": copy.deepcopy(self._both if isinstance(context, dict | None) else context)},
        }

    def set_timing(self, if_busy: runs.IfBusy.ValueType, after_seconds: float) -> None:
        strategy = name_of(runs.IfBusy.DESCRIPTOR, if_busy or runs.IF_BUSY_ENQUEUE).lower()
        self.value |= {"multitask_strategy": strategy, "prevent_insert_if_inflight": strategy == "reject"}
        self.value["after_seconds"] = after_seconds

    @property
    def input(self) -> Any:
        return as_json(self.value["kwargs"].get("input"))

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(as_json(self.value.get("metadata") or {}))

    def config_and_context(self) -> tuple[dict[str, Any], Any]:
        """Give both as the client did, but for the handler's changes. The config has no section that is empty."""
        kwargs = self.value["kwargs"]
        config, context = as_json(kwargs.get("config") or {}), as_json(kwargs.get("context"))
        is_mirrored = isinstance(self._context, dict | None) and isinstance(context, dict | None)
        sides = [config.get("configurable") or {}, *([context or {}] if is_mirrored else [])]
        kept = {key for key in self._both if all(key in side for side in sides)}
        changes = [{k: v for k, v in side.items() if k not in self._both or self._both[k] != v} for side in sides]
        latest = {key: one for change in changes for key, one in change.items()}

        def changed(own: dict[str, Any], change: dict[str, Any]) -> dict[str, Any]:
            return {key: latest.get(key, one) for key, one in (own | change).items() if key in kept or key in latest}

        config["configurable"] = changed(self._config.get("configurable", {}), changes[0])
        if is_mirrored:
            context = changed(self._context or {}, changes[1]) or (None if self._context is None else {})
        return {key: one for key, one in config.items() if one != {}}, context

    def write_to(self, target: runs.SubmitRunRequest | RunSpec, user: str) -> None:
        config, context = self.config_and_context()
        metadata = config.get("metadata", {}) | self.metadata
        config["metadata"] = {key: one for key, one in metadata.items() if not is_reserved(key)}
        target.config_json = json.dumps(config, ensure_ascii=False)
        check_config(target.config_json, user)
        if context is None:
            target.ClearField("context_json")
        else:
            target.context_json = json.dumps(context, ensure_ascii=False)


def submission_value(request: runs.SubmitRunRequest) -> RunValue:
    if request.HasField("config_json"):
        check_config(request.config_json, "")
    config = user_json.parse("the config", request.config_json or "{}")
    shown = RunValue(
        request.session_id,
        request.assistant_id or request.agent,
        config.pop("metadata", {}),
        config,
        user_json.parse("the context", request.context_json or "null"),
        input=user_json.parse("the input", request.input_json),
        webhook=request.webhook_url or None,
    )
    shown.set_timing(request.if_busy, request.delay.ToSeconds())
    return shown


def continuation_value(request: runs.ResumeRunRequest | runs.RetryRunRequest, run: Run, spec: RunSpec) -> RunValue:
    command = None
    if isinstance(request, runs.ResumeRunRequest):
        answers = {id: user_json.parse("the answer", one) for id, one in request.answers_json.items()}
        command = {"resume": answers or user_json.parse("the answer", request.value_json or "null")}
    config, context = json.loads(spec.config_json or "{}"), json.loads(spec.context_json or "null")
    return RunValue(run.session_id, assistant_id_of(run), config.pop("metadata", {}), config, context, command=command)


def metadata_in(attributes: Mapping[str, sessions.Attribute]) -> dict[str, Any]:
    """An attribute that is being removed shows as None."""
    return {name: user_json.parse("an attribute", one.value_json or "null") for name, one in attributes.items()}


def apply_to_attributes(metadata: Mapping[str, Any] | None, shown: Mapping[str, Any], request: WithAttributes) -> None:
    """Make the request write what a handler has changed in the metadata that it was `shown`."""
    metadata = as_json(metadata or {})
    for name in shown.keys() - metadata.keys():
        if isinstance(request, sessions.ForkSessionRequest):
            request.attributes[name].Clear()
        else:
            del request.attributes[name]
    for name, value in metadata.items():
        if name not in shown or json.dumps(shown[name]) != json.dumps(value):
            request.attributes[name].value_json = json.dumps(value, ensure_ascii=False)


def as_json(value: Any) -> Any:
    """A handler may have put in a UUID or a time."""
    return json.loads(json.dumps(value, default=plain.simplify))
