"""Lists and counts a tenant's sessions. `stepwell._wire.search` says what their terms can and cannot decide."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    LargeBinary,
    and_,
    exists,
    false,
    func,
    literal,
    or_,
    select,
    true,
)

from stepwell._archive.archive import Archive
from stepwell._archive.keys import SessionName
from stepwell._wire import search
from stepwell._wire.ids import check_id
from stepwell._wire.search import Condition, Document
from stepwell.errors import InvalidArgument
from stepwell.v1 import checkpoint_pb2 as pb
from stepwell.v1 import session_pb2
from stepwell_state import keyset, records
from stepwell_state.index_rows import tool_term
from stepwell_state.indexer import Indexer
from stepwell_state.tables import RUN_TOOLS, SESSIONS, TERMS

_MAX_IDS = 1000
_FEW = 1000
"""Up to this many sessions are quicker to fetch and sort than to find by walking a sorted index."""
_ORDERS = {
    session_pb2.SESSION_ORDER_UNSPECIFIED: ("created_us", "key"),
    session_pb2.SESSION_ORDER_UPDATE_TIME: ("updated_us", "key"),
    session_pb2.SESSION_ORDER_ID: ("id",),
    session_pb2.SESSION_ORDER_STATUS: ("status", "created_us", "key"),
}
_LEAD = TERMS.alias("leading_terms")


async def find_sessions(archive: Archive, indexer: Indexer, request: pb.FindSessionsRequest) -> pb.FindSessionsResponse:
    query = _Search(request)
    await indexer.catch_up()
    return await archive.sql.read(query.run)


class _Search:
    """Turns one request into SQL. No planner knows which terms are rare, so this looks, and starts from the rarest."""

    def __init__(self, request: pb.FindSessionsRequest) -> None:
        self._request = request
        self._wanted = wanted = request.filter
        if wanted.order not in _ORDERS:
            raise InvalidArgument("sessions are sorted by their creation, their update, their id or their status")
        attributes = search.parse_filter(Document.ATTRIBUTES, wanted.attributes_json)
        values = search.parse_filter(Document.VALUES, wanted.values_json)
        self._conditions = [
            *search.conditions_of(request.tenant, Document.ATTRIBUTES, attributes),
            *search.conditions_of(
                request.tenant, Document.ATTRIBUTES, {"graph_id": wanted.agent} if wanted.agent else {}
            ),
            *search.conditions_of(request.tenant, Document.VALUES, values),
        ]
        self._where = _column_filters(request)

    def run(self, connection: Connection) -> pb.FindSessionsResponse:
        wanted, only = self._wanted, self._request.only
        opaque = _terms_in_use(connection, {term for one in self._conditions for term in one.opaque})
        response = pb.FindSessionsResponse(all_sure=not opaque)
        conditions = [Condition(one.terms, one.opaque & opaque) for one in self._conditions]
        if only == pb.CERTAINTY_SURE:
            conditions = [Condition(one.terms, frozenset()) for one in conditions]
        elif only == pb.CERTAINTY_UNSURE:
            conditions.append(Condition(None, frozenset(opaque)))
        where = [*self._where, *map(_matches, conditions)]
        source: FromClause = SESSIONS
        order: list[ColumnElement[Any]] = [SESSIONS.c[name] for name in _ORDERS[wanted.order]]
        if lead := self._lead(connection, conditions):
            source = _LEAD.join(SESSIONS, _LEAD.c.session == SESSIONS.c.key)
            # Terms have their tenant in them. This form keeps a planner from walking the tenant's whole index.
            where = [_LEAD.c.term.in_(lead), SESSIONS.c.tenant.in_([self._request.tenant]).is_(true()), *where]
            if wanted.order == session_pb2.SESSION_ORDER_UNSPECIFIED:
                order = [_LEAD.c.created_us, _LEAD.c.session]
        else:
            where.append(SESSIONS.c.tenant == self._request.tenant)
        if wanted.count:
            response.count = connection.scalar(select(func.count()).select_from(source).where(*where)) or 0
            return response
        columns = SESSIONS.c["view", "status", "revision", "attribute_terms", "value_terms"]
        query = keyset.page_query(select(*columns).select_from(source).where(*where), order, wanted)
        rows = connection.execute(query.offset(self._request.offset if response.all_sure else 0)).all()
        page, response.next_page_token = keyset.cut_page(rows, wanted)
        unindexed = search.unindexed_term(self._request.tenant, Document.VALUES)
        for row in page:
            response.sessions.append(session := records.indexed_session(row.view, row.status))
            if reasons := opaque and opaque & search.unpack_terms(row.attribute_terms + row.value_terms):
                response.unsure_ids.append(session.id)
                if unindexed in reasons and session.status != session_pb2.SESSION_STATUS_BUSY:
                    response.unindexed[session.id] = row.revision
        return response

    def _lead(self, connection: Connection, conditions: list[Condition]) -> Collection[int]:
        """Choose terms of which each match has exactly one, or none if the sessions' own indexes serve better."""
        choices = [
            {*one.opaque, *terms}
            for one in conditions
            for terms in ([[term] for term in one.terms] if one.terms else [[]])
        ]
        if self._request.only == pb.CERTAINTY_UNSURE:
            # A session can be opaque in several keys.
            choices = choices if len(choices[-1]) == 1 else choices[:-1]
        if not (choices := [terms for terms in choices if terms]) or self._wanted.session_ids:
            return ()
        probes = (select(TERMS.c.term).where(TERMS.c.term.in_(terms)).limit(_FEW).subquery() for terms in choices)
        counts = connection.execute(
            select(*(select(func.count()).select_from(one).scalar_subquery() for one in probes))
        ).one()
        count, rarest = min(zip(counts, choices, strict=True), key=lambda pair: (pair[0], len(pair[1])))
        wanted = self._wanted
        is_in_order = len(rarest) == 1 and wanted.order == session_pb2.SESSION_ORDER_UNSPECIFIED
        is_narrowed = wanted.user_id or wanted.status or wanted.HasField("since_time") or wanted.HasField("until_time")
        return rarest if count < _FEW or ((is_in_order or wanted.count) and not is_narrowed) else ()


def _column_filters(request: pb.FindSessionsRequest) -> list[ColumnElement[bool]]:
    wanted, columns = request.filter, SESSIONS.c
    asked = {"user_id": check_id("the user", wanted.user_id), "agent": check_id("the agent", wanted.agent)}
    where = [columns[name] == value for name, value in (asked | {"status": wanted.status}).items() if value]
    where += keyset.time_bounds(columns.created_us, wanted)
    if check_id("the tool", wanted.tool):
        where.append(
            columns.key.in_(
                select(RUN_TOOLS.c.session).where(RUN_TOOLS.c.term == tool_term(request.tenant, wanted.tool))
            )
        )
    if terms := list(request.any_terms):
        where.append(columns.key.in_(select(TERMS.c.session).where(TERMS.c.term.in_(terms))))
    if len(wanted.session_ids) > _MAX_IDS:
        raise InvalidArgument(f"a search can name {_MAX_IDS:,} sessions at most")
    if wanted.session_ids:
        where.append(columns.key.in_([SessionName(request.tenant, id).key for id in wanted.session_ids]))
    if start := check_id("id_prefix", wanted.id_prefix):
        # No UTF-8 text holds this byte.
        where += [columns.id >= start, columns.id < literal(start.encode() + b"\xff", LargeBinary)]
    if prefix := request.without_prefix:
        where.append(func.substr(columns.id, 1, len(prefix.encode()), type_=columns.id.type) != prefix)
    return where


def _terms_in_use(connection: Connection, terms: set[int]) -> set[int]:
    if not (listed := list(terms)):
        return set()
    found = connection.execute(select(*(exists().where(TERMS.c.term == term) for term in listed))).one()
    return {term for term, is_used in zip(listed, found, strict=True) if is_used}


def _matches(condition: Condition) -> ColumnElement[bool]:
    def count_of(terms: Collection[int]) -> ColumnElement[int]:
        its_own = and_(TERMS.c.created_us == SESSIONS.c.created_us, TERMS.c.session == SESSIONS.c.key)
        return select(func.count()).where(TERMS.c.term.in_(terms), its_own).correlate(SESSIONS).scalar_subquery()

    return or_(
        count_of(condition.terms) == len(condition.terms) if condition.terms else false(),
        count_of(condition.opaque) > 0 if condition.opaque else false(),
    )
