"""What the project's handlers are shown of a request about a thread, and how their changes reach that request."""

import json
from collections.abc import Mapping
from typing import Any

from stepwell._wire import user_json
from stepwell._wire.names import name_of
from stepwell.v1 import scheduler_pb2 as runs
from stepwell.v1 import session_pb2 as sessions
from stepwell.v1.run_pb2 import Run
from stepwell_scheduler import plain
from stepwell_scheduler.app.authorization import as_handlers_id
from stepwell_scheduler.engine.run_config import check_config, is_reserved

WithAttributes = sessions.SetAttributesRequest | sessions.ForkSessionRequest


def run_value(session_id: str | None, assistant: str, metadata: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
    """Give a `RunsCreate`. As on LangGraph's server, its config always has both its sections."""
    config: dict[str, Any] = {"configurable": {}, "metadata": {}} | (kwargs.get("config") or {})
    return {
        "thread_id": as_handlers_id(session_id),
        "assistant_id": as_handlers_id(assistant),
        "run_id": None,
        "status": "pending",
        "metadata": metadata,
        "prevent_insert_if_inflight": False,
        "multitask_strategy": "enqueue",
        "if_not_exists": "create",
        "after_seconds": 0,
        "kwargs": {"input": None, "command": None, "context": None, **kwargs, "config": config},
    }


def submission_value(request: runs.SubmitRunRequest) -> dict[str, Any]:
    if request.HasField("config_json"):
        check_config(request.config_json, "")
    config = user_json.parse("the config", request.config_json or "{}")
    return run_value(
        request.session_id,
        request.agent,
        config.pop("metadata", {}),
        input=user_json.parse("the input", request.input_json),
        context=user_json.parse("the context", request.context_json or "null"),
        config=config,
        webhook=request.webhook_url or None,
    ) | {
        "prevent_insert_if_inflight": request.if_busy == runs.IF_BUSY_REJECT,
        "multitask_strategy": name_of(runs.IfBusy.DESCRIPTOR, request.if_busy or runs.IF_BUSY_ENQUEUE).lower(),
        "after_seconds": request.delay.ToSeconds(),
    }


def apply_to_submission(value: dict[str, Any], request: runs.SubmitRunRequest) -> None:
    kwargs, config = value["kwargs"], as_json(value["kwargs"]["config"])
    metadata = config.get("metadata", {}) | as_json(value.get("metadata") or {})
    config["metadata"] = {key: one for key, one in metadata.items() if not is_reserved(key)}
    request.config_json = json.dumps(config, ensure_ascii=False)
    request.input_json = json.dumps(as_json(kwargs["input"]), ensure_ascii=False)
    if kwargs["context"] is not None:
        request.context_json = json.dumps(as_json(kwargs["context"]), ensure_ascii=False)


def continuation_value(request: runs.ResumeRunRequest | runs.RetryRunRequest, run: Run) -> dict[str, Any]:
    command = None
    if isinstance(request, runs.ResumeRunRequest):
        answers = {id: user_json.parse("the answer", one) for id, one in request.answers_json.items()}
        command = {"resume": answers or user_json.parse("the answer", request.value_json or "null")}
    return run_value(run.session_id, run.agent, {}, command=command)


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
