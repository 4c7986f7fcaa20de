"""Lists the runs that have not ended, of one tenant or of all."""

import json

from sqlalchemy import select, union_all

from stepwell._auth.principal import Principal
from stepwell._sql.database import SqlDatabase
from stepwell._wire.paging import bad_page_token, page_size
from stepwell.v1 import upgrade_pb2 as pb
from stepwell.v1.run_pb2 import RUN_STATE_PAUSED, RUN_STATE_QUEUED, RUN_STATE_RUNNING
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell_state import keyset, records
from stepwell_state.indexer import Indexer
from stepwell_state.tables import RUNS

_UNFINISHED = (RUN_STATE_QUEUED, RUN_STATE_RUNNING, RUN_STATE_PAUSED)
_IDLE_TENANTS_A_PAGE = 200


class UnfinishedRunServicer:
    """Serves UnfinishedRunService. A page holds one tenant's runs, and its token says in which tenant to go on."""

    def __init__(self, sql: SqlDatabase, indexer: Indexer) -> None:
        self._sql = sql
        self._indexer = indexer

    async def FindUnfinishedRuns(
        self, request: pb.FindUnfinishedRunsRequest, caller: Principal
    ) -> pb.FindUnfinishedRunsResponse:
        tenant, place = _parse(request.page.page_token)
        await self._indexer.catch_up()
        tenant = request.tenant or tenant or await self._tenant_after("")
        page = pb.ListUnfinishedRunsResponse(every_tenant=not request.tenant)
        for _ in range(_IDLE_TENANTS_A_PAGE):
            wanted = ListRunsRequest(page_size=request.page.page_size, page_token=place, ascending=True)
            page.tenant = tenant
            page.run_ids[:], place = await self._read(tenant, wanted)
            if not place:
                tenant = "" if request.tenant else await self._tenant_after(tenant)
            if page.run_ids or not tenant:
                break
        page.next_page_token = json.dumps([tenant, place]) if tenant else ""
        return pb.FindUnfinishedRunsResponse(page=page)

    async def _read(self, tenant: str, wanted: ListRunsRequest) -> tuple[list[str], str]:
        """Each state is a range of an index. One statement reads all three, or a run could slip between two."""
        own, order = select(RUNS.c.view).where(RUNS.c.tenant == tenant), [RUNS.c.created_us, RUNS.c.key]
        ranges = (keyset.page_query(own.where(RUNS.c.state == state), order, wanted) for state in _UNFINISHED)
        joined = union_all(*(select(one.subquery()) for one in ranges)).subquery()
        query = select(joined).order_by(joined.c.place_0, joined.c.place_1).limit(page_size(wanted.page_size) + 1)
        rows, place = keyset.cut_page(await self._sql.fetch(query), wanted)
        return [records.to_run(row.view).run.id for row in rows], place

    async def _tenant_after(self, tenant: str) -> str:
        query = select(RUNS.c.tenant).where(RUNS.c.tenant > tenant).order_by(RUNS.c.tenant).limit(1)
        return next((row.tenant for row in await self._sql.fetch(query)), "")


def _parse(token: str) -> tuple[str, str]:
    try:
        match json.loads(token or '["", ""]'):
            case [str(tenant), str(place)]:
                return tenant.encode().decode(), place  # JSON can hold a lone surrogate, which SQL cannot.
    except (ValueError, RecursionError):
        pass
    raise bad_page_token(token)
