"""Writes the usage ledger: a rollup by day, two summaries of it, and a finer one that goes with its session."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, delete, select

from stepwell._archive.keys import SessionName
from stepwell._sql.columns import batches, sum_rows
from stepwell._wire.budgets import to_nanos
from stepwell._wire.ids import digest
from stepwell.v1.feed_pb2 import FeedEntry
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, Step
from stepwell_observer.tables import AGENT_USAGE, COUNTERS, DAY_USAGE, SESSION_USAGE, USER_USAGE

_LARGEST_AMOUNT = 10**15
"""A provider's absurd figure must not overflow a column, since that would fail every later pass."""


class UsageKeys(NamedTuple):
    """Holds the keys of one row of a rollup. In the rollup by day, the session and the run are empty."""

    tenant: str
    day: int
    user: str
    agent: str
    model: str
    tool: str
    session: str = ""
    run: str = ""


class Rollup:
    """Adds usage up in memory, so that a transaction writes each row of a table once."""

    def __init__(self, table: Table) -> None:
        self.sums: dict[UsageKeys, Sequence[int]] = {}
        self._table = table

    def add(self, keys: UsageKeys, amounts: Sequence[int]) -> None:
        sums = self.sums.get(keys)
        self.sums[keys] = list(map(operator.add, sums, amounts)) if sums else amounts

    def write(self, connection: Connection) -> None:
        # Replicas share the rows of a day. They lock them in the same order, and so cannot deadlock.
        sum_rows(connection, self._table, [to_row(keys, self.sums[keys]) for keys in sorted(self.sums)], COUNTERS)


class LedgerUpdate:
    """Gathers what one transaction changes in the ledger, in the order of the feed."""

    def __init__(self) -> None:
        self._days = Rollup(DAY_USAGE)
        self._sessions = Rollup(SESSION_USAGE)
        self._erased: set[SessionName] = set()

    def count(self, entry: FeedEntry, step: Step) -> None:
        if not step.kind or step.replayed:
            return
        usage, day, is_model = step.usage, step.start_time.seconds // 86400, step.kind == STEP_KIND_MODEL
        names = (step.name, step.parent_tool) if is_model else ("", step.name)
        keys = (entry.session.tenant, day, entry.user_id, entry.agent, *names)
        tokens = usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.total_tokens
        amounts = bounded((is_model, not is_model, *tokens, usage.estimated, step.unpriced, to_nanos(usage.usd)))
        self._days.add(UsageKeys(*keys), amounts)
        if entry.session.session_id:
            self._sessions.add(UsageKeys(*keys, entry.session.session_id, entry.run_id), amounts)

    def erase(self, session: SessionName) -> None:
        self._erased.add(session)
        sums = self._sessions.sums
        self._sessions.sums = {keys: sums[keys] for keys in sums if (keys.tenant, keys.session) != session}

    def write(self, connection: Connection) -> None:
        delete_session_usage(connection, self._erased)
        self._sessions.write(connection)
        self._days.write(connection)
        add_to_summaries(connection, self._days.sums.items())


def add_to_summaries(connection: Connection, sums: Iterable[tuple[UsageKeys, Sequence[int]]]) -> None:
    """Add to the two coarser rollups what the same transaction adds to the one by day."""
    agents, users = Rollup(AGENT_USAGE), Rollup(USER_USAGE)
    for keys, amounts in sums:
        agents.add(keys._replace(user=""), amounts)
        users.add(keys._replace(agent="", model="", tool=""), amounts)
    agents.write(connection)
    users.write(connection)


def bounded(amounts: Iterable[float]) -> list[int]:
    return [int(amount) if abs(amount) < _LARGEST_AMOUNT else _LARGEST_AMOUNT for amount in amounts]


def user_key(tenant: str, user: str) -> bytes:
    return digest(tenant, user)


def to_row(keys: UsageKeys, amounts: Sequence[int]) -> dict[str, Any]:
    row = dict(zip((*UsageKeys._fields, *COUNTERS), (*keys, *amounts), strict=True))
    if not keys.session:
        del row["session"], row["run"]
    return row | {"id": digest(*keys), "user_key": user_key(keys.tenant, keys.user)}


def from_row(row: Mapping[Any, Any]) -> tuple[UsageKeys, list[int]]:
    return UsageKeys(**{name: row[name] for name in UsageKeys._fields if name in row}), [row[name] for name in COUNTERS]


def delete_session_usage(connection: Connection, sessions: Iterable[SessionName]) -> None:
    """Delete the sessions' own sums. What they spent stays in the rollup by day, which does not name them."""
    by_tenant: Mapping[str, list[str]] = defaultdict(list)
    for session in sessions:
        by_tenant[session.tenant].append(session.id)
    for tenant, ids in by_tenant.items():
        for some in batches(ids):
            of_sessions = SESSION_USAGE.c.tenant == tenant, SESSION_USAGE.c.session.in_(some)
            connection.execute(delete(SESSION_USAGE).where(*of_sessions))


def anonymize(connection: Connection, tenant: str, user: str) -> None:
    """Merge a user's sums into those of the user "". The transaction must have locked every partition."""
    if not user:
        return
    for table in (SESSION_USAGE, DAY_USAGE, USER_USAGE):
        theirs, merged = table.c.user_key == user_key(tenant, user), Rollup(table)
        for row in connection.execute(select(table).where(theirs)).mappings().all():
            keys, amounts = from_row(row)
            merged.add(keys._replace(user=""), amounts)
        connection.execute(delete(table).where(theirs))
        merged.write(connection)
