"""Asks the project's handlers about a turn once, however many operations it then takes."""

from typing import Any

from stepwell._wire.names import name_of
from stepwell.v1.scheduler_pb2 import IF_BUSY_REJECT, IfBusy
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.handler_values import as_json, run_value
from stepwell_scheduler.app.turn_request import TurnRequest


async def authorize_turn(client: ClientCall, turn: TurnRequest) -> None:
    """What the handler changes in the metadata, the input, the config or the context is written to the turn."""
    if not client.api.authorizer.applies_to(client.caller):
        return
    command = {"resume": turn.resume, "update": turn.update, "goto": turn.goto}
    value: dict[str, Any] = run_value(
        turn.session_id,
        turn.agent,
        as_json(turn.metadata),
        input=turn.input,
        command=command if turn.steers or turn.resume is not None else None,
        config=as_json(turn.config),
        context=turn.context,
        webhook=turn.webhook_url or None,
        interrupt_before=turn.interrupt_before or None,
        interrupt_after=turn.interrupt_after or None,
        temporary=not turn.keeps_session,
    ) | {
        "prevent_insert_if_inflight": turn.if_busy == IF_BUSY_REJECT,
        "multitask_strategy": name_of(IfBusy.DESCRIPTOR, turn.if_busy).lower(),
        "if_not_exists": "create" if turn.creates_session or turn.session_id is None else "reject",
        "after_seconds": turn.delay_seconds,
    }
    client.permit((await client.api.thread_access.permit_run(turn.session_id, value, client.caller)).permitted)
    kwargs = value["kwargs"]
    turn.input, turn.context = as_json(kwargs["input"]), as_json(kwargs["context"])
    turn.metadata = turn.labels["metadata"] = as_json(value.get("metadata") or {})
    if (config := as_json(kwargs["config"])) != {"configurable": {}, "metadata": {}}:
        turn.config = config
