"""The long-term store. It is the tenant's, so an end user reaches only what `store.user_namespaces` opens to it."""

from typing import Annotated, Any, Literal

from langgraph.store.base import GetOp, InvalidNamespaceError, ListNamespacesOp, MatchCondition, Op, PutOp, SearchOp
from pydantic import BeforeValidator, PositiveInt
from starlette.responses import Response

from stepwell._auth.principal import Role
from stepwell._auth.rules import Rule
from stepwell.errors import InvalidArgument, PermissionDenied
from stepwell_scheduler.engine.store_matching import WILDCARD
from stepwell_scheduler.http_api.options import Limit, Offset, Options
from stepwell_scheduler.http_api.request import HttpRequest, reply


class _Item(Options):
    namespace: Annotated[tuple[str, ...], BeforeValidator(lambda one: one.split(".") if isinstance(one, str) else one)]
    key: str = ""


class _Read(_Item):
    # No item expires, so either value holds.
    refresh_ttl: bool = False


class _Write(_Item):
    value: dict[str, Any]
    index: Literal[False] = False


class _Search(Options):
    namespace_prefix: tuple[str, ...] = ()
    filter: dict[str, Any] = {}
    limit: Limit = 10
    offset: Offset = 0
    refresh_ttl: bool = False


class _Listing(Options):
    prefix: tuple[str, ...] = ()
    suffix: tuple[str, ...] = ()
    max_depth: PositiveInt | None = None
    limit: Limit = 100
    offset: Offset = 0


async def put(visit: HttpRequest) -> Response:
    item = await visit.options(_Write)
    await _perform(visit, item.namespace, PutOp(item.namespace, item.key, item.value))
    return Response(status_code=204)


async def get(visit: HttpRequest) -> Response:
    item = await visit.options(_Read)
    found = await _perform(visit, item.namespace, GetOp(item.namespace, item.key))
    return reply(found and found.dict())


async def delete(visit: HttpRequest) -> Response:
    item = await visit.options(_Item)
    await _perform(visit, item.namespace, PutOp(item.namespace, item.key, None))
    return Response(status_code=204)


async def search(visit: HttpRequest) -> Response:
    asked = await visit.options(_Search)
    op = SearchOp(asked.namespace_prefix, asked.filter, asked.limit, asked.offset)
    return reply({"items": [item.dict() for item in await _perform(visit, asked.namespace_prefix, op)]})


async def namespaces(visit: HttpRequest) -> Response:
    asked = await visit.options(_Listing)
    conditions = MatchCondition("prefix", asked.prefix), MatchCondition("suffix", asked.suffix)
    op = ListNamespacesOp(tuple(one for one in conditions if one.path), asked.max_depth, asked.limit, asked.offset)
    return reply({"namespaces": await _perform(visit, asked.prefix, op)})


async def _perform(visit: HttpRequest, within: tuple[str, ...], op: Op) -> Any:
    await visit.admit("the store", Rule(Role.CALLER))
    if user := visit.caller.end_user:
        own = visit.host.settings.store.namespaces_of(user)
        # A user whose name is the wildcard would list everyone's.
        if not any(within[: len(prefix)] == prefix and WILDCARD not in prefix for prefix in own):
            reachable = ", ".join(str(list(prefix)) for prefix in own) or "none"
            raise PermissionDenied(f"an end user reaches the namespaces of store.user_namespaces: {reachable}")
    try:
        return (await visit.graphs.store(visit.caller.tenant).abatch([op]))[0]
    except (InvalidNamespaceError, ValueError) as error:
        raise InvalidArgument(str(error)) from None
