"""`stepwell sessions`."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from stepwell import Client, GraphState, Session
from stepwell._cli.arguments import (
    JSON_SOURCE,
    TIME_HELP,
    AsJson,
    Limit,
    ListsByDefault,
    OnlyCount,
    SessionId,
    read_duration,
    read_json,
    read_time,
)
from stepwell._cli.short_ids import checkpoint_id
from stepwell._cli.terminal import as_json, note, show, show_json, show_list, show_table
from stepwell.errors import InvalidArgument, WritesNotAcknowledged

app = typer.Typer(cls=ListsByDefault, help="List, read and edit sessions. With no command, lists them.")

_PAIR = "NAME=TEXT|NAME:=JSON"

AtCheckpoint = Annotated[
    str | None, typer.Option(metavar="ID|N", help="A checkpoint, by its id or its number.", show_default="the latest")
]
Strategy = Annotated[
    str, typer.Option(metavar="delete|keep_latest", help="Whether the TTL deletes the session, or prunes it.")
]
Acknowledge = Annotated[
    list[str] | None, typer.Option(metavar="CALL", help="A later write that the graph may forget. Repeatable.")
]


@app.command("list")
def list_sessions(
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user's sessions.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's sessions.")] = None,
    status: Annotated[
        str | None,
        typer.Option("--status", metavar="STATUS", help="Only those that are idle, busy, interrupted or error."),
    ] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only those that have called this tool.")] = None,
    attribute: Annotated[
        list[str] | None, typer.Option(metavar=_PAIR, help="Only those whose attribute contains this. Repeatable.")
    ] = None,
    value: Annotated[
        list[str] | None, typer.Option(metavar=_PAIR, help="Only those whose state contains this. Repeatable.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"Only those created since. {TIME_HELP}")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help=f"Only those created before. {TIME_HELP}")] = None,
    extract: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATH", help="Add a column, as last=values.messages[-1].content. Repeatable."),
    ] = None,
    count: OnlyCount = False,
    limit: Limit = 50,
    json: AsJson = False,
) -> None:
    """List, search or count sessions, newest first."""
    filters: dict[str, Any] = {"user": user, "agent": agent, "status": status, "tool": tool}
    filters |= {"attributes": dict(map(_attribute, attribute or ())), "values": dict(map(_attribute, value or ()))}
    filters |= {"since": read_time("--since", since), "until": read_time("--until", until)}
    paths = {name: path for name, _, path in (pair.partition("=") for pair in extract or ())}
    with Client() as client:
        if count:
            return show(str(client.count_sessions(**filters)))
        return show_list(
            client.sessions(**filters, extract=paths),
            {
                "SESSION": lambda session: session.id,
                "AGENT": lambda session: session.agent,
                "USER": lambda session: session.user,
                "CREATED": lambda session: session.create_time,
                "ACTIVE RUN": lambda session: session.active_run_id,
                **{name: functools.partial(_extracted, name) for name in paths},
            },
            empty="No sessions.",
            json=json,
            limit=limit,
        )


def _extracted(name: str, session: Session) -> str:
    return as_json(session.extracted[name])


@app.command()
def create(
    id: Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")],
    pairs: Annotated[list[str] | None, typer.Argument(metavar=f"[{_PAIR}]...", help="Its attributes.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Its owner.")] = None,
    ttl: Annotated[str | None, typer.Option(metavar="DURATION", help="Its time to live, such as 30d.")] = None,
    strategy: Strategy = "delete",
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="The agent that applies the supersteps.")] = None,
    supersteps: Annotated[
        str,
        typer.Option(
            metavar=JSON_SOURCE, help='Its first history, as [[{"values": ..., "as_node": ...}]].', show_default=False
        ),
    ] = "[]",
    json: AsJson = False,
) -> None:
    """Create a session, with attributes, a TTL and a first state."""
    attributes, steps = dict(map(_attribute, pairs or ())), read_json("--supersteps", supersteps)
    seconds = read_duration("--ttl", ttl)
    with Client() as client:
        made = client.session(id).create(
            attributes, user=user, ttl=seconds, strategy=strategy, agent=agent, supersteps=steps
        )
    _show_session(made, json)


@app.command("ttl")
def set_ttl(
    id: SessionId,
    ttl: Annotated[str, typer.Argument(metavar="DURATION|none", help="Such as 90m or 30d.")],
    strategy: Strategy = "delete",
    json: AsJson = False,
) -> None:
    """Set or remove a session's time to live."""
    seconds = None if ttl.lower() == "none" else read_duration("the TTL", ttl)
    with Client() as client:
        session = client.session(id)
        session.get()
        _show_session(session.set_ttl(seconds, strategy), json)


@app.command("show")
def show_session(id: SessionId, json: AsJson = False) -> None:
    """Show a session and its attributes."""
    with Client() as client:
        _show_session(client.session(id).get(), json)


@app.command("set")
def set_attributes(
    id: SessionId,
    pairs: Annotated[list[str], typer.Argument(metavar=f"{_PAIR}...", help="As stage=paid order:=7.")],
    pin: Annotated[bool, typer.Option("--pin", help="Keep the graph from changing them.")] = False,
    json: AsJson = False,
) -> None:
    """Set attributes, and create the session if need be."""
    attributes = dict(map(_attribute, pairs))
    with Client() as client:
        _show_session(client.session(id).set_attributes(attributes, pinned=pin), json)


def _attribute(pair: str) -> tuple[str, Any]:
    name, equals, value = pair.partition("=")
    if not (equals and name.removesuffix(":")):
        raise InvalidArgument(f"{pair!r:.80} is not an attribute; write NAME=TEXT, or NAME:=JSON")
    return (name[:-1], read_json(name[:-1], value)) if name.endswith(":") else (name, value)


@app.command()
def unset(
    id: SessionId,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The attributes' names.")],
    json: AsJson = False,
) -> None:
    """Remove attributes, pinned or not."""
    with Client() as client:
        session = client.session(id)
        # Without this, a mistyped id would create a session.
        session.get()
        _show_session(session.remove_attributes(*names), json)


def _show_session(session: Session, json: bool) -> None:
    if json:
        show_json(session)
        return
    facts = {
        "session": session.id,
        "agent": session.agent,
        "user": session.user,
        "created": session.create_time,
        "active run": session.active_run_id,
        "last run": session.last_run_id,
        "checkpoints": f"{session.checkpoint_bytes:,} bytes",
        "ttl": session.ttl and f"{session.ttl.duration} ({session.ttl.strategy.lower()})",
        "expires": session.expire_time,
    }
    show_table(fact for fact in facts.items() if fact[1])
    if session.attributes:
        rows = ([name, "yes" if one.pinned else "no", as_json(one.value)] for name, one in session.attributes.items())
        show("")
        show_table([["ATTRIBUTE", "PINNED", "VALUE"], *rows])


@app.command()
def state(id: SessionId, checkpoint: AtCheckpoint = None, json: AsJson = False) -> None:
    """Print the graph's values. With --json, also its checkpoint, next nodes and later writes."""
    with Client() as client:
        session = client.session(id)
        found = session.state(checkpoint_id(session, checkpoint))
    show_json(found if json else found.values)
    if not json:
        note(f"[{_position(found)}]")
        for call in found.later_writes:
            note(f"[later write {call.id}: {call.tool} {as_json(call.arguments)}]")


@app.command()
def history(id: SessionId, limit: Limit = 50, json: AsJson = False) -> None:
    """List checkpoints, newest first."""
    with Client() as client:
        show_list(
            client.session(id).history(),
            {
                "CHECKPOINT": lambda checkpoint: checkpoint.id,
                "STEP": lambda checkpoint: checkpoint.step,
                "SOURCE": lambda checkpoint: checkpoint.source,
                "CREATED": lambda checkpoint: checkpoint.create_time,
                "RUN": lambda checkpoint: checkpoint.run_id,
            },
            empty="No checkpoints.",
            json=json,
            limit=limit,
        )


@app.command()
def edit(
    id: SessionId,
    values: Annotated[str, typer.Argument(metavar=JSON_SOURCE, help="The update, as a node would return it.")],
    as_node: Annotated[str | None, typer.Option(metavar="NODE", help="The node that it counts as coming from.")] = None,
    checkpoint: AtCheckpoint = None,
    acknowledge: Acknowledge = None,
    json: AsJson = False,
) -> None:
    """Apply an update through the graph's reducers. It becomes a new checkpoint."""
    update = read_json("the update", values)
    with Client() as client, _suggesting_acknowledge_flag():
        session = client.session(id)
        target = checkpoint_id(session, checkpoint)
        now = session.update_state(update, as_node=as_node, checkpoint=target, acknowledge=acknowledge or ())
    show(as_json(now, indent=2) if json else f"Now at {_position(now)}.")


@app.command()
def rollback(
    id: SessionId,
    checkpoint: Annotated[str, typer.Argument(metavar="CHECKPOINT", help="An id or a step from `sessions history`.")],
    acknowledge: Acknowledge = None,
    json: AsJson = False,
) -> None:
    """Go back to a checkpoint's state and attributes. The history stays."""
    with Client() as client, _suggesting_acknowledge_flag():
        session = client.session(id)
        now = session.rollback(checkpoint_id(session, checkpoint), acknowledge=acknowledge or ())
    show(as_json(now, indent=2) if json else f"Now at {_position(now)}.")


@app.command()
def fork(
    id: SessionId,
    new: Annotated[str | None, typer.Argument(metavar="[NEW]", help="The new session's id.")] = None,
    checkpoint: AtCheckpoint = None,
    acknowledge: Acknowledge = None,
    json: AsJson = False,
) -> None:
    """Start a new session from this one's history, and print its id."""
    with Client() as client, _suggesting_acknowledge_flag():
        session = client.session(id)
        forked = session.fork(checkpoint_id(session, checkpoint), session=new, acknowledge=acknowledge or ())
        show(as_json(forked.get(), indent=2) if json else forked.id)


@app.command()
def export(id: SessionId) -> None:
    """Print a whole session as JSON. It has the state, history, runs, tool calls and steps."""
    with Client() as client:
        show_json(client.session(id).export())


@app.command()
def storage(id: SessionId, json: AsJson = False) -> None:
    """Show how many bytes a session's checkpoints take, and for what."""
    with Client() as client:
        found = client.session(id).storage()
    if json:
        return show_json(found)
    parts = {"checkpoints": found.checkpoints, "writes": found.writes}
    parts |= {f"channel {name}": one for name, one in found.channels.items()}
    rows = ([name, f"{one.count:,}", f"{one.size_bytes:,}"] for name, one in parts.items())
    return show_table([["PART", "COUNT", "BYTES"], *rows, ["total", "", f"{found.total_bytes:,}"]])


@app.command()
def prune(id: SessionId) -> None:
    """Drop all history that the latest state does not need. This cannot be undone."""
    with Client() as client:
        show(f"Checkpoints dropped from session {id}: {client.session(id).prune():,}.")


@app.command()
def delete(id: SessionId) -> None:
    """Cancel a session's runs, and remove it from every service. This cannot be undone."""
    with Client() as client:
        session = client.session(id)
        # Deleting is safe to repeat, so it would pass over a mistyped id in silence.
        session.get()
        session.delete()
    show(f"Deleted session {id}.")


def _position(state: GraphState) -> str:
    where = f"checkpoint {state.checkpoint.id}" if state.checkpoint else "no checkpoint yet"
    return f"{where}; next: {', '.join(state.next_nodes)}" if state.next_nodes else where


@contextlib.contextmanager
def _suggesting_acknowledge_flag() -> Iterator[None]:
    try:
        yield
    except WritesNotAcknowledged as error:
        raise WritesNotAcknowledged(f"{error} (here: --acknowledge CALL, once for each)") from None
