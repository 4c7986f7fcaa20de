"""Asks the project's handlers about a turn once, however many operations it then takes."""

import dataclasses

from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.handler_values import RunValue
from stepwell_scheduler.app.turn_request import TurnRequest


async def authorize_turn(client: ClientCall, turn: TurnRequest) -> None:
    """What the handler changes in the metadata, the input, the config or the context is written to the turn."""
    if not client.api.authorizer.applies_to(client.caller):
        return
    command = {"resume": turn.resume, "update": turn.update, "goto": turn.goto}
    shown = RunValue(
        turn.session_id,
        turn.agent,
        turn.metadata,
        turn.config,
        turn.context,
        input=turn.input,
        command=command if turn.steers or turn.resume is not None else None,
        webhook=turn.webhook_url or None,
        interrupt_before=turn.interrupt_before or None,
        interrupt_after=turn.interrupt_after or None,
        temporary=not turn.keeps_session,
    )
    shown.set_timing(turn.if_busy, turn.delay_seconds)
    shown.value["if_not_exists"] = "create" if turn.creates_session or turn.session_id is None else "reject"
    admitted = await client.api.thread_access.permit_run(turn.session_id or "", shown.value, client.caller)
    client.caller = dataclasses.replace(client.caller, permitted=admitted.permitted)
    config, turn.context = shown.config_and_context()
    turn.input, turn.config = shown.input, config if config or turn.config is not None else None
    turn.metadata = turn.labels["metadata"] = shown.metadata
