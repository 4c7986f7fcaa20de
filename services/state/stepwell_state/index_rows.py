"""Writes and deletes the rows of the index. Each function's caller holds the lock on the session's partition."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from sqlalchemy import Connection, Row, bindparam, delete, select, update

from stepwell._archive.keys import SessionName
from stepwell._sql.columns import add_rows, batches, put_rows
from stepwell._wire import search
from stepwell._wire.ids import digest
from stepwell._wire.search import Document
from stepwell._wire.segment_ids import stem_of
from stepwell._wire.short_ids import SHORT_ID_LENGTH
from stepwell.v1.run_pb2 import RUN_ACTIVITY_OVERDUE, RUN_STATE_QUEUED, Usage
from stepwell.v1.session_pb2 import SESSION_STATUS_ERROR
from stepwell_state import records
from stepwell_state.tables import RUN_TOOLS, RUNS, SESSIONS, TERMS

_READ_TERMS = select(
    *SESSIONS.c["key", "created_us", "generation", "revision", "attribute_terms", "value_terms"]
).where(SESSIONS.c.key.in_(bindparam("keys", expanding=True)))
_DELETE_TERM = delete(TERMS).where(*(column == bindparam(f"its_{column.name}") for column in TERMS.c))

_LONGEST_USUAL_WAIT_US = 60 * 10**6

_TermRow = tuple[int, int, bytes]


class Change(NamedTuple):
    """Holds one change, as `lua/read_changes.lua` describes it, with the generation in which it was read."""

    generation: int
    kind: bytes
    name: bytes
    view: bytes = b""


def run_key(tenant: str, run_id: str) -> bytes:
    """The ids of all of a run's segments give the same key."""
    return digest("run", tenant, stem_of(run_id))


def tool_term(tenant: str, tool: str) -> int:
    return search.term(tenant, "tool", tool)


def write_changes(connection: Connection, changes: Sequence[Change]) -> None:
    for keys in batches(SessionName.parse(one.name).key for one in changes if one.kind in (b"all", b"lost")):
        _delete_runs(connection, keys)
    for change in (one for one in changes if one.kind == b"lost"):
        _mark_lost(connection, change)
    for sessions in batches({one.name: one for one in changes if one.kind in (b"session", b"all")}.values()):
        _write_sessions(connection, sessions)
    _write_runs(connection, {one.name: one for one in changes if one.kind == b"run"}.values())


def write_value_terms(connection: Connection, name: SessionName, revision: int, value_terms: bytes) -> None:
    """Replace the terms of a session's state, if the index is still at that revision of it."""
    old = connection.execute(_READ_TERMS, {"keys": [name.key]}).first()
    if old and old.revision == revision:
        connection.execute(update(SESSIONS).where(SESSIONS.c.key == name.key).values(value_terms=value_terms))
        _replace_terms(connection, _term_rows(old._asdict()), _term_rows(old._asdict() | {"value_terms": value_terms}))


def delete_session(connection: Connection, name: SessionName, generation: int) -> None:
    """Delete a session's rows, unless they are those of a later session of the same name."""
    old = connection.execute(_READ_TERMS, {"keys": [name.key]}).first()
    if not old or old.generation < generation:
        _delete_runs(connection, [name.key])
        _replace_terms(connection, _term_rows(old._asdict()) if old else set(), set())
        connection.execute(delete(SESSIONS).where(SESSIONS.c.key == name.key))


def _write_sessions(connection: Connection, changes: Sequence[Change]) -> None:
    names = [SessionName.parse(one.name) for one in changes]
    old = {row.key: row for row in connection.execute(_READ_TERMS, {"keys": [name.key for name in names]})}
    rows = [_session_row(name, change, old.get(name.key)) for name, change in zip(names, changes, strict=True)]
    put_rows(connection, SESSIONS, rows)
    before = {one for row in old.values() for one in _term_rows(row._asdict())}
    _replace_terms(connection, before, {one for row in rows for one in _term_rows(row)})


def _session_row(name: SessionName, change: Change, old: Row[Any] | None) -> dict[str, Any]:
    view = records.unpack(change.view)
    session, record = records.to_session(view), view[b"record"]
    revision = record.get(b"revision", 0)
    if (value_terms := record.get(b"value_terms")) is None:
        if old and old.revision == revision and change.kind != b"all":
            value_terms = old.value_terms
        else:
            unindexed = [search.unindexed_term(name.tenant, Document.VALUES)] if record.get(b"stored") else []
            value_terms = search.pack_terms(unindexed)
    # A busy session is not due, and must not take up the room of those that are.
    due_us = record.get(b"expires") if b"idle" in record else None
    return {
        "key": name.key,
        "tenant": name.tenant,
        "id": name.id,
        "user_id": session.user_id or None,
        "agent": session.agent,
        "status": session.status,
        "created_us": record[b"created"],
        "updated_us": session.update_time.ToMicroseconds(),
        "idle_us": record.get(b"idle"),
        "discard_us": record.get(b"discard"),
        "expire_us": None if b"keeps_latest" in record else due_us,
        "prune_us": due_us if b"keeps_latest" in record else None,
        "generation": change.generation,
        "revision": revision,
        "attribute_terms": search.pack_terms(
            search.terms_of(name.tenant, Document.ATTRIBUTES, search.by_assistant_id(search.metadata_of(session)))
        ),
        "value_terms": value_terms,
        "view": change.view,
    }


def _mark_lost(connection: Connection, change: Change) -> None:
    """Keep the row of a session that Redis has lost, so that people, and retention, can find it and delete it."""
    lost = update(SESSIONS).where(SESSIONS.c.key == SessionName.parse(change.name).key)
    connection.execute(lost.values(status=SESSION_STATUS_ERROR, idle_us=SESSIONS.c.updated_us, prune_us=None))


def _write_runs(connection: Connection, changes: Iterable[Change]) -> None:
    rows, tools = [], []
    for change in changes:
        (tenant, id), record = SessionName.parse(change.name), records.unpack(change.view)[b"record"]
        key, created_us = run_key(tenant, id), record[b"created"]
        session = SessionName(tenant, unquote(record[b"session"])).key
        if is_deleted := b"deleted" in record:
            connection.execute(delete(RUN_TOOLS).where(RUN_TOOLS.c.session == session, RUN_TOOLS.c.run == key))
            if not record.keys() & {b"parent", b"children"}:
                connection.execute(delete(RUNS).where(RUNS.c.key == key))
                continue
        rows.append(
            {
                "key": key,
                # A deleted parent or child keeps a row that no search finds. Going back follows it to their writes.
                "tenant": "" if is_deleted else tenant,
                "session": session,
                "user_id": record[b"user"].decode() or None,
                "agent": record[b"agent"].decode(),
                "state": record[b"state"],
                "reason": record.get(b"reason"),
                "created_us": created_us,
                "version": record.get(b"version", b"").decode() or None,
                "usd": Usage.FromString(record.get(b"usage", b"")).usd,
                "running_us": records.running_microseconds(record),
                "short_id": int(id[:SHORT_ID_LENGTH], 16),
                "stalled_us": _stalled_from(record),
                "view": change.view,
            }
        )
        for tool in () if is_deleted else record.get(b"tools", ()):
            tools.append(
                {"term": tool_term(tenant, tool.decode()), "created_us": created_us, "run": key, "session": session}
            )
    put_rows(connection, RUNS, rows)
    add_rows(connection, RUN_TOOLS, tools)


def _stalled_from(record: Mapping[bytes, Any]) -> int | None:
    updated_us: int = record[b"updated"]
    if record[b"state"] == RUN_STATE_QUEUED:
        return max(updated_us, int(record.get(b"start", 0))) + _LONGEST_USUAL_WAIT_US
    return updated_us if record.get(b"activity") == RUN_ACTIVITY_OVERDUE else None


def _delete_runs(connection: Connection, sessions: list[bytes]) -> None:
    for table in (RUNS, RUN_TOOLS):
        connection.execute(delete(table).where(table.c.session.in_(sessions)))


def _term_rows(row: Mapping[str, Any]) -> set[_TermRow]:
    return {
        (term, row["created_us"], row["key"])
        for term in search.unpack_terms(row["attribute_terms"] + row["value_terms"])
    }


def _replace_terms(connection: Connection, before: set[_TermRow], after: set[_TermRow]) -> None:
    names = TERMS.c.keys()
    if gone := [{f"its_{name}": part for name, part in zip(names, one, strict=True)} for one in before - after]:
        connection.execute(_DELETE_TERM, gone)
    add_rows(connection, TERMS, [dict(zip(names, one, strict=True)) for one in after - before])
