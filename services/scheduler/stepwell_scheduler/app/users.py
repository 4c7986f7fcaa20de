"""Exports and erases a user's data."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable

import orjson

from stepwell._auth.principal import Principal
from stepwell._config.store import StoreSettings
from stepwell._serving.batch_channel import BatchChannel
from stepwell._wire.paging import pages
from stepwell.errors import DataLost, SessionBusy, SessionNotFound, UnknownAgent
from stepwell.v1 import store_pb2, usage_pb2
from stepwell.v1 import user_pb2 as pb
from stepwell.v1.checkpoint_pb2 import Lease, SessionRef
from stepwell.v1.cron_pb2 import ListCronsRequest
from stepwell.v1.cron_record_pb2 import EraseCronsRequest, FindCronsRequest
from stepwell.v1.feed_pb2 import ForgetUserRequest
from stepwell.v1.journal_pb2 import ForgetJournalRequest
from stepwell.v1.session_pb2 import DeleteSessionRequest, ExportSessionRequest
from stepwell.v1.user_record_pb2 import EraseUserRecordsRequest
from stepwell_scheduler.app.assistants.records import AssistantRecords
from stepwell_scheduler.app.cron_search import scan
from stepwell_scheduler.app.export import to_json
from stepwell_scheduler.app.sessions import Sessions
from stepwell_scheduler.app.user_data import UserData
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.journal import read_journal

_FORMAT = 1
_DELETED_AT_ONCE = 8
_USAGE_KEYS = (usage_pb2.USAGE_KEY_DAY, usage_pb2.USAGE_KEY_AGENT, usage_pb2.USAGE_KEY_MODEL, usage_pb2.USAGE_KEY_TOOL)


class Users:
    """The operations on all of one user's data. Each takes a public request."""

    def __init__(self, peers: Peers, sessions: Sessions, observer: BatchChannel, store: StoreSettings) -> None:
        self._peers = peers
        self._sessions = sessions
        self._observer = observer
        self._store = store

    async def export(
        self, request: pb.ExportUserRequest, caller: Principal
    ) -> AsyncGenerator[pb.ExportUserResponse, None]:
        async for piece in self._document(
            UserData(self._peers, self._store, caller, request.user_id), request.shared, caller
        ):
            yield pb.ExportUserResponse(json=piece)

    async def erase(
        self, request: pb.EraseUserRequest, caller: Principal
    ) -> AsyncGenerator[pb.EraseUserResponse, None]:
        data, done = UserData(self._peers, self._store, caller, request.user_id), pb.EraseUserResponse()
        # First, since their ticks would start new sessions.
        done.crons = (
            await self._peers.crons.EraseCrons(EraseCronsRequest(tenant=data.tenant, user_id=data.user))
        ).deleted
        owned = set[str]()
        done.assistants = await AssistantRecords(self._peers, data.tenant).erase_owned_by(data.user)
        async for ids in data.session_ids():
            owned.update(ids)
            done.sessions += await self._delete_sessions(ids, caller)
            yield done
        shared_ids = list(dict.fromkeys(run.session_id for run in await data.runs_outside(owned)))
        if request.shared:
            done.sessions += await self._delete_sessions(shared_ids, caller)
        async for journal in data.direct_calls():
            done.direct_calls += bool(await read_journal(self._peers, _session_of(journal), journal.run_id))
            await self._peers.journal.ForgetJournal(ForgetJournalRequest(lease=journal))
        # After the sessions, whose runs could otherwise write to the store again.
        shared_prefixes = await data.shared_prefixes()
        async for items in data.items([*data.own_prefixes, *(shared_prefixes if request.shared else ())]):
            writes = [store_pb2.ItemWrite(namespace=item.namespace, key=item.key) for item in items]
            await self._peers.store.WriteItems(store_pb2.WriteItemsRequest(tenant=data.tenant, writes=writes))
            done.store_items += len(writes)
            yield done
        # Items that have expired were not listed.
        await self._peers.store.SweepItems(store_pb2.SweepItemsRequest())
        # Before and after, since the observer may count the user's last steps in between, and the caller's own key
        # must not go while anything else could still fail.
        await self._peers.traces.ForgetUser(forget := ForgetUserRequest(tenant=data.tenant, user_id=data.user))
        done.keys = (await self._peers.user_records.EraseUserRecords(EraseUserRecordsRequest(user=data.records))).keys
        await self._peers.traces.ForgetUser(forget)
        done.shared_session_ids[:] = [] if request.shared else shared_ids
        done.shared_namespaces_json = orjson.dumps([] if request.shared else shared_prefixes).decode()
        yield done

    async def _delete_sessions(self, ids: list[str], caller: Principal) -> int:
        for start in range(0, len(ids), _DELETED_AT_ONCE):
            requests = (DeleteSessionRequest(session_id=id) for id in ids[start : start + _DELETED_AT_ONCE])
            await asyncio.gather(*(self._sessions.delete(one, caller) for one in requests))
        return len(ids)

    async def _document(self, data: UserData, shared: bool, caller: Principal) -> AsyncIterator[str]:
        ids = [id async for some in data.session_ids() for id in some]
        elsewhere, prefixes = await data.runs_outside(set(ids)), await data.shared_prefixes()
        records = await self._peers.user_records.ReadUserRecords(data.records)
        by_day = usage_pb2.ListUsageRequest(user_id=data.user, by=_USAGE_KEYS)
        usage = [
            row async for page in pages(lambda one: self._observer.relay(one, caller), by_day) for row in page.rows
        ]
        yield f'{{"format":{_FORMAT},"user":{_dumps(data.user)},"keys":{_list(map(to_json, records.keys))},'
        yield f'"budget":{to_json(records.budget)},"usage":{_list(map(to_json, usage))},'
        yield f'"shared_namespaces":{_dumps(prefixes)},"runs_in_shared_sessions":{_list(map(to_json, elsewhere))},'
        async for piece in AssistantRecords(self._peers, data.tenant).export_owned_by(data.user):
            yield piece
        crons = scan(self._peers, FindCronsRequest(tenant=data.tenant, filter=ListCronsRequest(user_id=data.user)))
        yield f'"crons":{_list([to_json(record.cron) async for record in crons])},'
        yield '"sessions":['
        comma = ""
        for id in [*ids, *dict.fromkeys(run.session_id for run in elsewhere if shared)]:
            before = comma
            async for piece in self._session(id, caller):
                yield before + piece
                before, comma = "", ","
        yield '],"direct_calls":['
        comma = ""
        async for journal in data.direct_calls():
            for call in await self._direct_calls(journal):
                yield comma + call
                comma = ","
        yield '],"store":['
        comma = ""
        async for items in data.items([*data.own_prefixes, *(prefixes if shared else ())]):
            if items:
                yield comma + ",".join(map(to_json, items))
                comma = ","
        yield "]}"

    async def _session(self, id: str, caller: Principal) -> AsyncIterator[str]:
        """Yield a session's export, or why it has none. One that is deleted meanwhile is left out."""
        pieces = self._sessions.export(ExportSessionRequest(session_id=id), caller)
        try:
            yield (await anext(pieces)).json
        except SessionNotFound:
            return
        except (UnknownAgent, SessionBusy, DataLost) as error:
            yield _dumps({"session": {"id": id}, "error": str(error)})
            return
        async for piece in pieces:
            yield piece.json

    async def _direct_calls(self, journal: Lease) -> list[str]:
        session = _session_of(journal)
        ids = [entry.call.id for entry in await read_journal(self._peers, session, journal.run_id)]
        entries = await read_journal(self._peers, session, journal.run_id, ids) if ids else ()
        return [
            f'{{"call":{to_json(one.call)},"result":{_dumps(one.outcome.settled_result or one.outcome.settled_error)}}}'
            for one in entries
        ]


def _session_of(journal: Lease) -> SessionRef:
    return SessionRef(tenant=journal.tenant, session_id=journal.session_id)


def _dumps(value: object) -> str:
    return orjson.dumps(value).decode()


def _list(items: Iterable[str]) -> str:
    return f"[{','.join(items)}]"
