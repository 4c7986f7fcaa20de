"""Makes the request for one run, alone or in a batch."""

import uuid
from collections.abc import Mapping
from typing import Any

from stepwell._client.encoding import to_duration, to_enum, to_json, to_secrets
from stepwell._wire.assistants import as_uuid
from stepwell._wire.priorities import check_priority
from stepwell.errors import InvalidArgument
from stepwell.v1 import scheduler_pb2


def submit_request(
    agent: str,
    input: Any,
    *,
    session: str | None = None,
    user: str | None = None,
    priority: int = 0,
    request_id: str | None = None,
    if_busy: str = "enqueue",
    context: Any = None,
    config: Mapping[str, Any] | None = None,
    timeout: float | None = None,
    delay: float | None = None,
    secrets: Mapping[str, str] | None = None,
    webhook: str | None = None,
    stream: bool = False,
    node_events: bool = False,
    durability: str | None = None,
) -> scheduler_pb2.SubmitRunRequest:
    """`AsyncClient.submit` describes the arguments."""
    if session == "":
        raise InvalidArgument("the session's id is empty; name one, or leave it out to start a new session")
    return scheduler_pb2.SubmitRunRequest(
        agent="" if as_uuid(agent) else agent,
        assistant_id=as_uuid(agent) or "",
        input_json=to_json("input", input),
        stream=stream,
        node_events=node_events,
        session_id=session or "",
        user_id=user or "",
        priority=check_priority(priority),
        request_id=request_id or str(uuid.uuid4()),
        if_busy=to_enum("if_busy", scheduler_pb2.IfBusy, if_busy),
        context_json=None if context is None else to_json("context", context),
        config_json=None if config is None else to_json("config", config),
        timeout=to_duration("timeout", timeout),
        delay=to_duration("delay", delay),
        secrets=to_secrets(secrets),
        webhook_url=webhook or "",
        durability=to_enum("durability", scheduler_pb2.Durability, durability),
    )
