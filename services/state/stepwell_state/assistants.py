"""AssistantRecordService."""

import itertools
import json
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    and_,
    delete,
    false,
    func,
    literal,
    or_,
    select,
    tuple_,
    update,
)

from stepwell._auth.principal import Principal
from stepwell._sql.columns import add_rows
from stepwell._sql.database import SqlDatabase
from stepwell._wire import search
from stepwell._wire.assistants import place_of, sort_names, sort_values
from stepwell._wire.ids import digest
from stepwell._wire.paging import page_size
from stepwell._wire.search import Condition, Document
from stepwell.errors import TooManyAssistants
from stepwell.v1 import assistant_record_pb2 as pb
from stepwell.v1.assistant_record_pb2 import StoredAssistant
from stepwell_state.tables import ASSISTANT_TERMS, ASSISTANT_VERSIONS, ASSISTANTS

KEPT_VERSIONS = 1000
MAX_OWNED, MAX_OWNERLESS = 1000, 10_000
"""Each user has a limit of its own, so that none can use up the tenant's."""
_PAGE_BYTES = 2 * 2**20
_CURRENT, _VERSIONS, _TERMS = ASSISTANTS.c, ASSISTANT_VERSIONS.c, ASSISTANT_TERMS.c


class AssistantRecordServicer:
    """Serves AssistantRecordService. The scheduler decides what a version holds, and who may reach it."""

    def __init__(self, sql: SqlDatabase) -> None:
        self._sql = sql

    async def ReadAssistant(self, request: pb.ReadAssistantRequest, caller: Principal) -> pb.ReadAssistantResponse:
        key = _key(request.assistant)
        return pb.ReadAssistantResponse(stored=await self._sql.read(lambda connection: _read(connection, key)))

    async def ReadAssistantVersions(
        self, request: pb.ReadAssistantVersionsRequest, caller: Principal
    ) -> pb.ReadAssistantVersionsResponse:
        query = select().where(_VERSIONS.key == _key(request.assistant)).order_by(_VERSIONS.version.desc())
        if request.from_version:
            query = query.where(_VERSIONS.version <= request.from_version)
        versions, more = await self._sql.read(
            lambda connection: _page(connection, ASSISTANT_VERSIONS, query, request.page_size)
        )
        return pb.ReadAssistantVersionsResponse(versions=versions, more=more)

    async def FindAssistants(self, request: pb.FindAssistantsRequest, caller: Principal) -> pb.FindAssistantsResponse:
        wanted = request.filter
        order = [_CURRENT[name] for name in sort_names(wanted.order)]

        def find(connection: Connection) -> pb.FindAssistantsResponse:
            query = select().select_from(ASSISTANTS).where(*_filters(request, connection.dialect.name))
            if wanted.count:
                return pb.FindAssistantsResponse(count=connection.execute(query.add_columns(func.count())).scalar_one())
            if request.HasField("after"):
                values = zip(place_of(request.after, wanted.order), order, strict=True)
                place = tuple_(*(literal(value, column.type) for value, column in values))
                query = query.where(tuple_(*order) < place if wanted.descending else tuple_(*order) > place)
            query = query.order_by(*(column.desc() if wanted.descending else column for column in order))
            found, more = _page(connection, ASSISTANTS, query, wanted.page_size)
            return pb.FindAssistantsResponse(found=found, more=more)

        return await self._sql.read(find)

    async def WriteAssistant(self, request: pb.WriteAssistantRequest, caller: Principal) -> pb.WriteAssistantResponse:
        return pb.WriteAssistantResponse(stored=await self._sql.write(lambda connection: _write(connection, request)))

    async def EraseAssistant(self, request: pb.EraseAssistantRequest, caller: Principal) -> pb.EraseAssistantResponse:
        def erase(connection: Connection) -> None:
            for table in (ASSISTANTS, ASSISTANT_VERSIONS, ASSISTANT_TERMS):
                connection.execute(delete(table).where(table.c.key == _key(request.assistant)))

        await self._sql.write(erase)
        return pb.EraseAssistantResponse()


def _key(ref: pb.AssistantRef) -> bytes:
    return digest("assistant", ref.tenant, ref.assistant_id)


def _read(connection: Connection, key: bytes, *, lock: bool = False) -> StoredAssistant | None:
    query = select(_CURRENT.record).where(_CURRENT.key == key)
    record = connection.scalar(query.with_for_update() if lock else query)
    return None if record is None else StoredAssistant.FromString(record)


def _page(connection: Connection, table: Table, query: Select[Any], asked: int) -> tuple[list[StoredAssistant], bool]:
    """Read the sizes first, so that a page of large records is cut before it is fetched."""
    count = page_size(asked)
    sizes = connection.scalars(query.add_columns(func.length(table.c.record)).limit(count + 1)).all()
    count = min(count, 1 + sum(total < _PAGE_BYTES for total in itertools.accumulate(sizes)))
    records = connection.scalars(query.add_columns(table.c.record).limit(count))
    return list(map(StoredAssistant.FromString, records)), len(sizes) > count


def _filters(request: pb.FindAssistantsRequest, dialect: str) -> list[ColumnElement[bool]]:
    wanted, where = request.filter, [_CURRENT.tenant == request.tenant]
    asked = {"user_id": [wanted.user_id], "agent": [wanted.agent]}
    where += (_CURRENT[name].in_(values) for name, values in asked.items() if any(values))
    if request.usable_by:
        where.append(_CURRENT.user_id.in_(["", request.usable_by]))
    if request.agents:
        where.append(_CURRENT.agent.in_(list(request.agents)))
    if wanted.name:
        position = func.instr if dialect == "sqlite" else func.pg_catalog.position
        where.append(position(_CURRENT.name, literal(wanted.name.casefold(), _CURRENT.name.type)) > 0)
    metadata = json.loads(wanted.metadata_json or "{}")
    return [*where, *map(_may_match, search.conditions_of(request.tenant, Document.ATTRIBUTES, metadata))]


def _may_match(condition: Condition) -> ColumnElement[bool]:
    def has_any(*terms: int) -> ColumnElement[bool]:
        return _CURRENT.key.in_(select(_TERMS.key).where(_TERMS.term.in_(terms)))

    return or_(and_(*map(has_any, condition.terms)) if condition.terms else false(), has_any(*condition.opaque))


def _write(connection: Connection, request: pb.WriteAssistantRequest) -> StoredAssistant | None:
    stored, tenant = request.stored, request.tenant
    assistant, is_new_version = stored.assistant, not stored.assistant.version
    key = _key(pb.AssistantRef(tenant=tenant, assistant_id=assistant.id))
    old = _read(connection, key, lock=True)
    if (old.etag if old else "") != request.previous_etag:
        return old
    assistant.update_time.GetCurrentTime()
    if not old:
        _check_room(connection, tenant, assistant.user_id)
    assistant.create_time.CopyFrom(old.assistant.create_time if old else assistant.update_time)
    if is_new_version:
        assistant.version = 1 + (
            connection.scalar(select(func.max(_VERSIONS.version)).where(_VERSIONS.key == key)) or 0
        )
    row = sort_values(assistant) | {"record": (record := stored.SerializeToString())}
    if old:
        connection.execute(update(ASSISTANTS).where(_CURRENT.key == key).values(row))
    else:
        # A row that does not exist cannot be locked, so another creation may have come in between.
        add_rows(connection, ASSISTANTS, [row | {"key": key, "tenant": tenant, "user_id": assistant.user_id}])
        if (first := _read(connection, key)) != stored:
            return first
    if is_new_version:
        add_rows(connection, ASSISTANT_VERSIONS, [{"key": key, "version": assistant.version, "record": record}])
        too_old = _VERSIONS.version <= assistant.version - KEPT_VERSIONS
        connection.execute(delete(ASSISTANT_VERSIONS).where(_VERSIONS.key == key, too_old))
    connection.execute(delete(ASSISTANT_TERMS).where(_TERMS.key == key))
    terms = search.terms_of(tenant, Document.ATTRIBUTES, json.loads(assistant.metadata_json))
    add_rows(connection, ASSISTANT_TERMS, [{"term": term, "key": key} for term in terms])
    return stored


def _check_room(connection: Connection, tenant: str, user: str) -> None:
    limit, whose = (MAX_OWNED, f"of the user {user!r}") if user else (MAX_OWNERLESS, "with no owner")
    count = connection.scalar(select(func.count()).where(_CURRENT.tenant == tenant, _CURRENT.user_id == user)) or 0
    if count >= limit:
        raise TooManyAssistants(f"the assistants {whose} are at their limit of {limit:,}; delete some")
