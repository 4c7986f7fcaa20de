"""`stepwell crons`."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from stepwell import Client, Cron
from stepwell._cli.arguments import (
    JSON_SOURCE,
    AgentName,
    AsJson,
    Input,
    Limit,
    ListsByDefault,
    Message,
    OnlyCount,
    read_input,
    read_json,
    session_option,
)
from stepwell._cli.terminal import note, show, show_item, show_json, show_list
from stepwell.errors import InvalidArgument

app = typer.Typer(cls=ListsByDefault, help="Run agents on a schedule. With no command, lists the crons.")

_SCHEDULE_HELP = "Such as '30 9 * * MON-FRI'."
CronId = Annotated[str, typer.Argument(metavar="CRON", help="The cron's id.")]
Zone = Annotated[str | None, typer.Option(metavar="NAME", help="Such as Europe/Paris.", show_default="UTC")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Its end, such as 2030-05-17T09:30, or never.")]
IfBusy = Annotated[
    str | None,
    typer.Option(metavar="POLICY", help="enqueue, reject, interrupt or rollback.", show_default="skip the tick"),
]
Metadata = Annotated[str | None, typer.Option(metavar=JSON_SOURCE, help="An object to find it by.")]
Context = Annotated[str | None, typer.Option(metavar=JSON_SOURCE, help="The graph's runtime context.")]
RunConfig = Annotated[str | None, typer.Option(metavar=JSON_SOURCE, help="LangGraph's config.")]
Webhook = Annotated[str | None, typer.Option(metavar="URL", help="Told each time that a run pauses or ends.")]

_COLUMNS: dict[str, Callable[[Cron], object]] = {
    "CRON": lambda cron: cron.id,
    "AGENT": lambda cron: cron.agent,
    "SCHEDULE": lambda cron: f"{cron.schedule} {cron.timezone or 'UTC'}",
    "USER": lambda cron: cron.user,
    "NEXT": lambda cron: cron.next_time or ("ended" if cron.enabled else "disabled"),
    "LAST TICK": lambda cron: (tick := cron.last_tick) and f"{tick.outcome}: {tick.run_id or tick.message}",
}


@app.command("create")
def create_cron(
    agent: AgentName,
    schedule: Annotated[str, typer.Argument(metavar="SCHEDULE", help=_SCHEDULE_HELP)],
    text: Message = None,
    input: Input = None,
    session: Annotated[str | None, session_option("The conversation that each run continues.")] = None,
    keep_sessions: Annotated[bool, typer.Option("--keep-sessions", help="Keep each run's own session.")] = False,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Whose runs they are.")] = None,
    timezone: Zone = None,
    until: Until = None,
    if_busy: IfBusy = None,
    metadata: Metadata = None,
    context: Context = None,
    run_config: RunConfig = None,
    webhook: Webhook = None,
    json: AsJson = False,
) -> None:
    """Make a cron, and print its id. It runs with your rights."""
    given = _read(until, metadata, context, run_config, timezone=timezone, if_busy=if_busy, webhook=webhook)
    value = read_input(text, input)
    with Client() as client:
        cron = client.create_cron(
            agent, schedule, value, session=session, keep_sessions=keep_sessions, user=user, **given
        )
    if json:
        show_json(cron)
    else:
        first = cron.next_time and f"is at {cron.next_time.astimezone():%Y-%m-%d %H:%M:%S}"
        note(f"Its first tick {first or 'would come after its end'}.")
        show(cron.id)


@app.command("list")
def list_crons(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    session: Annotated[str | None, session_option("Only this session's.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user's.")] = None,
    disabled: Annotated[bool, typer.Option("--disabled", help="Only those that are disabled or have stopped.")] = False,
    metadata: Metadata = None,
    limit: Limit = 50,
    count: OnlyCount = False,
    json: AsJson = False,
) -> None:
    """List crons, newest first."""
    filters = _read(None, metadata, None, None, agent=agent, session=session, user=user)
    filters["enabled"] = False if disabled else None
    with Client() as client:
        if count:
            show(str(client.count_crons(**filters)))
        else:
            empty = "No crons. `stepwell crons create` makes one."
            show_list(client.crons(**filters), _COLUMNS, empty=empty, json=json, limit=limit)


@app.command("show")
def show_cron(id: CronId) -> None:
    """Print a cron as JSON."""
    with Client() as client:
        show_json(client.cron(id))


@app.command("update")
def update_cron(
    id: CronId,
    text: Message = None,
    input: Input = None,
    schedule: Annotated[str | None, typer.Option("--schedule", metavar="SCHEDULE", help=_SCHEDULE_HELP)] = None,
    timezone: Zone = None,
    until: Until = None,
    if_busy: IfBusy = None,
    metadata: Metadata = None,
    context: Context = None,
    run_config: RunConfig = None,
    webhook: Webhook = None,
    json: AsJson = False,
) -> None:
    """Change a cron. If you change its run, it has your rights from then on."""
    changes = _read(until, metadata, context, run_config, timezone=timezone, if_busy=if_busy, webhook=webhook)
    if schedule is not None:
        changes["schedule"] = schedule
    if (text, input) != (None, None):
        changes["input"] = read_input(text, input)
    _change(id, json, **changes)


@app.command("enable")
def enable_cron(id: CronId, json: AsJson = False) -> None:
    """Let a cron tick again, from its next time on."""
    _change(id, json, enabled=True)


@app.command("disable")
def disable_cron(id: CronId, json: AsJson = False) -> None:
    """Keep a cron from ticking."""
    _change(id, json, enabled=False)


@app.command("delete")
def delete_cron(id: CronId) -> None:
    """Delete a cron. The runs that it has started go on."""
    with Client() as client:
        client.delete_cron(id)
    note(f"Deleted cron {id}.")


def _change(id: str, json: bool, **changes: Any) -> None:
    with Client() as client:
        cron = client.update_cron(id, **changes)
    show_item(cron, _COLUMNS, json=json)


def _read(
    until: str | None, metadata: str | None, context: str | None, config: str | None, **plain: str | None
) -> dict[str, Any]:
    """Return the client's arguments for the options that were given."""
    given: dict[str, Any] = {name: value for name, value in plain.items() if value is not None}
    texts = ("metadata", "--metadata", metadata), ("context", "--context", context), ("config", "--run-config", config)
    given |= {name: read_json(option, text) for name, option, text in texts if text is not None}
    if until is not None:
        try:
            given["end_time"] = None if until == "never" else datetime.fromisoformat(until.upper()).astimezone(UTC)
        except (ValueError, OverflowError):
            raise InvalidArgument(
                f"--until is {until!r:.80}; write a time such as 2030-05-17T09:30, or never"
            ) from None
    return given
