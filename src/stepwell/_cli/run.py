"""`stepwell run`."""

import functools
import uuid
from typing import Annotated

import typer

from stepwell import Client
from stepwell._cli.arguments import (
    JSON_SOURCE,
    AgentName,
    AsJson,
    Detach,
    Input,
    Message,
    Priority,
    Secrets,
    UsageError,
    read_duration,
    read_input,
    read_json,
    read_secrets,
    session_option,
)
from stepwell._cli.outcome import follow


def run(
    agent: AgentName,
    text: Message = None,
    input: Input = None,
    session: Annotated[str | None, session_option("The conversation to start or continue.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Whose run it is, for fair shares.")] = None,
    priority: Priority = 0,
    if_busy: Annotated[
        str,
        typer.Option(metavar="POLICY", help="If the session is busy: enqueue, reject, interrupt, rollback or steer."),
    ] = "enqueue",
    steer: Annotated[
        bool, typer.Option("--steer", help="Give the message to the session's run, if one is under way.")
    ] = False,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Fail the run after this long, as 30s.")
    ] = None,
    delay: Annotated[str | None, typer.Option(metavar="DURATION", help="Hold the run back this long, as 5m.")] = None,
    request_id: Annotated[str | None, typer.Option(metavar="ID", help="The same id gives the same run.")] = None,
    context: Annotated[str | None, typer.Option(metavar=JSON_SOURCE, help="The graph's runtime context.")] = None,
    run_config: Annotated[
        str | None, typer.Option(metavar=JSON_SOURCE, help="LangGraph's config: configurable, metadata, tags.")
    ] = None,
    durability: Annotated[
        str | None, typer.Option(metavar="MODE", help="When its state is stored: sync, async or exit.")
    ] = None,
    secret: Secrets = None,
    detach: Detach = False,
    json: AsJson = False,
) -> None:
    """Run an agent and stream its answer. Exits with 0 if it succeeds, 3 if it pauses, and 1 otherwise."""
    value = read_input(text, input)
    if steer and if_busy not in ("enqueue", "steer"):
        raise UsageError(f"--steer is short for --if-busy steer, so it cannot go with --if-busy {if_busy}")
    if (steer := steer or if_busy == "steer") and session is None:
        raise UsageError("a steer is for a session's run; name the session with --session")
    with Client() as client:
        submit = functools.partial(
            client.submit,
            agent,
            value,
            session=session,
            user=user,
            priority=priority,
            request_id=request_id or str(uuid.uuid4()),
            if_busy="steer" if steer else if_busy,
            context=None if context is None else read_json("--context", context),
            config=None if run_config is None else read_json("--run-config", run_config),
            timeout=read_duration("--timeout", timeout),
            delay=read_duration("--delay", delay),
            secrets=read_secrets(secret),
            stream=True,
            durability=durability,
        )
        follow(submit(), json=json, detach=detach, find_steer=submit if steer else None)
