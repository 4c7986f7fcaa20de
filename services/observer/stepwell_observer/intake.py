"""The transactions that change traces and usage together. Each is safe to repeat, on any replica and at any time."""

import time
from collections.abc import Sequence

from sqlalchemy import Connection

from stepwell._archive.keys import SessionName
from stepwell.v1.feed_pb2 import FeedEntry, TraceBatch
from stepwell_observer.cursors import EVERY_PARTITION, Cursors, lock_partitions, move_cursors, sortable
from stepwell_observer.ledger import LedgerUpdate, anonymize, delete_session_usage
from stepwell_observer.packs import SessionPacker, store_packs
from stepwell_observer.run_deletion import collect_content, delete_run_records
from stepwell_observer.traces import delete_traces


def take_in(connection: Connection, entries: Sequence[tuple[FeedEntry, TraceBatch]]) -> int:
    """Apply the feed's entries that are past their partitions' cursors, and return how many records they held."""
    erases_a_user = any(entry.erased_user for entry, _ in entries)
    cursors = lock_partitions(connection, EVERY_PARTITION if erases_a_user else (one.partition for one, _ in entries))
    update, moved = _Update(), {}
    for entry, batch in entries:
        cursor, (stored, counted) = sortable(entry.cursor), cursors[entry.partition]
        if cursor > stored:
            if entry.deleted_run_id or entry.collects_content:
                update.delete(connection, entry)
            else:
                update.store(entry, batch, cursor)
            if cursor > counted:
                update.count(entry, batch)
            moved[entry.partition] = Cursors(cursor, max(cursor, counted))
    move_cursors(connection, moved)
    return update.write(connection)


def forget_session(connection: Connection, session: SessionName) -> None:
    lock_partitions(connection, [session.partition])
    delete_traces(connection, [session])
    delete_session_usage(connection, [session])


def forget_user(connection: Connection, tenant: str, user: str) -> None:
    lock_partitions(connection, EVERY_PARTITION)
    anonymize(connection, tenant, user)


class _Update:
    """Gathers what a stretch of the feed changes, so that each table takes one statement."""

    def __init__(self) -> None:
        self._now = int(time.time())
        self._packers: dict[SessionName, SessionPacker] = {}
        self._stored_early = 0
        self._ledger = LedgerUpdate()
        self._erased_sessions: set[SessionName] = set()
        self._erased_users: set[tuple[str, str]] = set()

    def store(self, entry: FeedEntry, batch: TraceBatch, cursor: bytes) -> None:
        session = SessionName(entry.session.tenant, entry.session.session_id)
        if entry.erased:
            self._erased_sessions.add(session)
            self._packers.pop(session, None)
        elif not entry.erased_user:
            if not (packer := self._packers.get(session)):
                packer = self._packers[session] = SessionPacker(session.key)
            packer.add_blobs(batch.content_bucket, ((blob.ref, blob.node) for blob in batch.blobs))
            for position, record in enumerate(batch.records, entry.position):
                packer.add_record(entry.run_id, position, record, cursor, self._now)

    def delete(self, connection: Connection, entry: FeedEntry) -> None:
        """This acts at once, since it applies to the entries before it and to none after."""
        session = SessionName(entry.session.tenant, entry.session.session_id)
        if packer := self._packers.pop(session, None):
            store_packs(connection, [packer])
            self._stored_early += packer.record_count
        if entry.deleted_run_id:
            delete_run_records(connection, session, entry.deleted_run_id)
        else:
            collect_content(connection, session)

    def count(self, entry: FeedEntry, batch: TraceBatch) -> None:
        if entry.erased:
            self._ledger.erase(SessionName(entry.session.tenant, entry.session.session_id))
        elif entry.erased_user:
            self._erased_users.add((entry.session.tenant, entry.user_id))
        for record in batch.records:
            self._ledger.count(entry, record.step)

    def write(self, connection: Connection) -> int:
        delete_traces(connection, self._erased_sessions)
        store_packs(connection, self._packers.values())
        # The ledger goes last, since other replicas wait for the rows that it locks.
        self._ledger.write(connection)
        for tenant, user in self._erased_users:
            anonymize(connection, tenant, user)
        return self._stored_early + sum(packer.record_count for packer in self._packers.values())
