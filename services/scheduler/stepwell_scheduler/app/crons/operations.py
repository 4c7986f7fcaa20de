"""Makes, reads, changes and deletes crons."""

import dataclasses
import json
import uuid
from collections.abc import Collection
from datetime import UTC
from typing import Any, NamedTuple

from stepwell._auth.principal import Principal
from stepwell._wire import ids
from stepwell._wire.assistants import assistant_id_of, to_assistant_id
from stepwell._wire.paging import bad_page_token, page_size
from stepwell._wire.search import check_filter, contains
from stepwell.errors import CronNotFound, InvalidArgument, PermissionDenied, RequestIdReused, Unauthenticated
from stepwell.v1 import cron_pb2 as pb
from stepwell.v1 import cron_record_pb2 as stored
from stepwell_scheduler.app import delegation
from stepwell_scheduler.app.authorization import as_handlers_id
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.cron_search import scan
from stepwell_scheduler.app.crons.payloads import (
    RUN_FIELDS,
    as_turn,
    check_fields,
    fields_of,
    laid_over,
    metadata_of,
    payload_of,
    user_in_config,
)
from stepwell_scheduler.app.crons.targets import bind_agent, bind_session
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.app.handler_values import as_json
from stepwell_scheduler.app.permits import Permit
from stepwell_scheduler.app.runs import Batch
from stepwell_scheduler.app.turns import start_turn

_CHANGEABLE = ("schedule", "timezone", "end_time", "enabled", "metadata_json", "user_id", *RUN_FIELDS)


class Window(NamedTuple):
    """A part of a sorted list, for a protocol that pages by offset."""

    offset: int
    limit: int
    order: stored.CronOrder.ValueType = stored.CRON_ORDER_UNSPECIFIED
    ascending: bool = False


class Crons:
    """The operations on crons. Each takes a public request whose role and rate have been checked."""

    def __init__(self, api: ApiDependencies) -> None:
        self._api = api
        self._records = api.peers.crons

    async def create(self, request: pb.CreateCronRequest, caller: Principal) -> pb.Cron:
        given = request.cron
        if bool(given.agent) == bool(given.assistant_id):
            raise InvalidArgument("a cron needs either an agent or an assistant_id")
        request_id = ids.check_id("the request id", request.request_id) or uuid.uuid4().hex
        id = uuid.UUID(bytes=ids.digest("cron", caller.tenant, caller.user, caller.role, request_id), version=4)
        cron = pb.Cron(id=str(id), agent=given.agent, assistant_id=given.assistant_id, session_id=given.session_id)
        _assign(cron, given, _CHANGEABLE)
        check_fields(cron)
        cron.user_id = cron.user_id or user_in_config(cron) or caller.user
        await bind_agent(self._client(caller), cron)
        if not self._api.router.is_local(cron.agent):
            return (await self._api.router.forward(cron.agent, request, pb.CreateCronResponse, caller)).cron
        fingerprint = ids.digest(given.SerializeToString(deterministic=True).hex()).hex()
        known = {"thread_id": as_handlers_id(cron.session_id), "user_id": caller.user or None}
        await self._authorize_write(caller, "create", cron, known)
        record = stored.CronRecord(tenant=caller.tenant, cron=cron, fingerprint=fingerprint)
        await self._hand_over(record, caller)
        await self._check_run(record, caller)
        record = (await self._write(record)).record
        if (record.fingerprint, record.owner) != (fingerprint, caller.end_user):
            raise RequestIdReused(f"this request_id made cron {cron.id} from a different request; use a new one")
        return self._shown(record, caller)

    async def get(self, request: pb.GetCronRequest, caller: Principal) -> pb.Cron:
        return self._shown(await self._authorized(caller, "read", request.cron_id), caller)

    async def search(
        self, request: pb.ListCronsRequest, caller: Principal, window: Window | None = None
    ) -> pb.ListCronsResponse:
        """With a `window`, the page token says only whether there are more."""
        token, window = request.page_token, window or Window(0, page_size(request.page_size))
        if token and not (token.isascii() and token.isdigit() and len(token) < 19):
            raise bad_page_token(token)
        value: dict[str, Any] = {"thread_id": as_handlers_id(request.session_id)}
        value["assistant_id"] = uuid.UUID(to_assistant_id(request.agent)) if request.agent else None
        value |= {"limit": window.limit, "offset": window.offset, "metadata": _metadata_filter(request)}
        permit = await self._api.authorizer.authorize(caller, "crons", "search", value)
        find = stored.FindCronsRequest(tenant=caller.tenant, filter=request, owner=permit.owner)
        find.before_us, find.order, find.ascending = int(token or 0), window.order, window.ascending
        wanted, skip = value.get("metadata") or {}, window.offset
        if not (wanted or permit.filter):
            if request.count:
                return pb.ListCronsResponse(count=(await self._records.FindCrons(find)).count)
            find.offset, skip = skip, 0
        matches = (
            self._shown(record, caller)
            async for record in scan(self._api.peers, find)
            if _admits(permit, record) and contains(metadata_of(record.cron), wanted)
        )
        if request.count:
            return pb.ListCronsResponse(count=sum([1 async for _ in matches]))
        page = pb.ListCronsResponse()
        async for cron in matches:
            if len(page.crons) == window.limit:
                page.next_page_token = str(page.crons[-1].create_time.ToMicroseconds())
                break
            if (skip := skip - 1) < 0:
                page.crons.append(cron)
        return page

    async def update(self, request: pb.UpdateCronRequest, caller: Principal) -> pb.Cron:
        paths, change = set(request.update_mask.paths), pb.Cron(id=_parse_id(request.cron_id))
        if wrong := paths.difference(_CHANGEABLE):
            raise InvalidArgument(f"update_mask names {min(wrong)!r:.80}; it takes: {', '.join(_CHANGEABLE)}")
        if not paths:
            raise InvalidArgument("the request changes nothing; give a field, such as the schedule")
        _assign(change, request.cron, paths)
        check_fields(change)
        if not change.user_id and (user := user_in_config(change)):
            change.user_id, paths = user, paths | {"user_id"}
        only_disables = paths == {"enabled"} and not change.enabled
        known = {"enabled": change.enabled if "enabled" in paths else None}
        permit = await self._authorize_write(caller, "update", change, known)
        added = {field: one for field, one in fields_of(payload_of(change)).items() if field not in paths}
        while True:
            record = await self._read(caller, "update", change.id, permit)
            before, cron = pb.Cron.FromString(record.cron.SerializeToString()), record.cron
            if not only_disables:
                _assign(cron, change, paths)
                _assign(cron, laid_over(before, added), added)
                cron.metadata_json = json.dumps(metadata_of(before) | metadata_of(change), ensure_ascii=False)
                runs_as = await self._choose_creator(record, before, caller)
                await bind_agent(self._client(runs_as), cron)
                if not self._api.router.is_local(cron.agent):
                    return (await self._api.router.forward(cron.agent, request, pb.UpdateCronResponse, caller)).cron
                await self._check_run(record, runs_as)
            cron.enabled &= not only_disables
            if not (written := await self._write(record)).conflict:
                return self._shown(written.record, caller)

    async def delete(self, request: pb.DeleteCronRequest, caller: Principal) -> None:
        record = await self._authorized(caller, "delete", request.cron_id)
        await self._records.RemoveCron(stored.RemoveCronRequest(tenant=caller.tenant, cron_id=record.cron.id))

    async def _choose_creator(self, record: stored.CronRecord, before: pb.Cron, caller: Principal) -> Principal:
        """Nobody's run gets another's rights by a change: neither the caller's run, nor a lesser creator's."""
        creator, cron = delegation.principal_of(record.tenant, record.creator), record.cron
        outranks = caller.has(creator.role) and (caller.role != creator.role or _reach(caller) > _reach(creator))
        keeps_run = cron.user_id == before.user_id and payload_of(cron) == payload_of(before)
        if outranks and keeps_run and record.creator.role and not record.creator.unauthenticated:
            try:
                return await delegation.recall(self._api, record.tenant, record.creator)
            except Unauthenticated as error:
                raise PermissionDenied(f"cron {cron.id} cannot run, since {error}; make a new one") from None
        if cron.user_id in ("", before.user_id):
            cron.user_id = caller.end_user or cron.user_id or caller.user
        await self._hand_over(record, caller)
        return caller

    async def _hand_over(self, record: stored.CronRecord, caller: Principal) -> None:
        record.creator.CopyFrom(await delegation.remember(self._api, caller))
        record.owner = caller.end_user

    async def _check_run(self, record: stored.CronRecord, creator: Principal) -> None:
        """Put the cron's run through every check that a tick's will meet."""
        check_fields(record.cron)
        await bind_session(client := self._client(creator), record)
        turn = as_turn(client, record.cron, str(uuid.uuid4()), record.cron.keep_sessions)
        await start_turn(client, turn, Batch())

    async def _authorize_write(self, caller: Principal, action: str, cron: pb.Cron, known: dict[str, Any]) -> Permit:
        """Ask the project's handler, and take what it has changed of the metadata and the payload into the cron."""
        metadata, payload = metadata_of(cron), payload_of(cron)
        named = {"assistant_id": assistant_id_of(cron)} if cron.agent else {}
        value: dict[str, Any] = known | {
            "cron_id": uuid.UUID(cron.id),
            "schedule": cron.schedule or None,
            "metadata": metadata,
        }
        value["end_time"] = cron.end_time.ToDatetime(UTC) if cron.HasField("end_time") else None
        value["payload"] = payload | named | {"metadata": metadata}
        permit = await self._api.authorizer.authorize(caller, "crons", action, value)
        payload = as_json(value.get("payload") or {})
        _assign(cron, pb.Cron(**fields_of(payload)), RUN_FIELDS)
        # A handler may have changed the metadata in either place, and the caller's own must not overrule that.
        given, nested = metadata_of(cron), payload.get("metadata") or {}
        metadata = (value.get("metadata") or {}) | {key: one for key, one in nested.items() if given.get(key) != one}
        cron.metadata_json = json.dumps(metadata, ensure_ascii=False, default=str)
        return permit

    async def _authorized(self, caller: Principal, action: str, id: str) -> stored.CronRecord:
        id = _parse_id(id)
        permit = await self._api.authorizer.authorize(caller, "crons", action, {"cron_id": uuid.UUID(id)})
        return await self._read(caller, action, id, permit)

    async def _read(self, caller: Principal, action: str, id: str, permit: Permit) -> stored.CronRecord:
        record = (await self._records.ReadCron(stored.ReadCronRequest(tenant=caller.tenant, cron_id=id))).record
        if not _admits(permit, record):
            raise CronNotFound(f"no cron {id!r}")
        # A change's answer shows the cron, and a handler for that often only sets metadata.
        if action != "read" and (record.owner != caller.user or not (permit.owner or permit.filter)):
            reading = await self._api.authorizer.authorize(caller, "crons", "read", {"cron_id": uuid.UUID(id)})
            if not _admits(reading, record):
                raise CronNotFound(f"no cron {id!r}")
        return record

    async def _write(self, record: stored.CronRecord) -> stored.WriteCronResponse:
        written = await self._records.WriteCron(stored.WriteCronRequest(record=record))
        self._api.crons_changed.set()
        return written

    def _shown(self, record: stored.CronRecord, caller: Principal) -> pb.Cron:
        """What a graph or a backend has put in a cron's run may hold a prompt or a token."""
        is_private = not delegation.principal_of(record.tenant, record.creator).restricted
        if is_private and not caller.grants(self._api.host.settings.end_users).allows("read_state"):
            _assign(record.cron, pb.Cron(), ("input_json", "context_json", "config_json", "webhook_url"))
        return record.cron

    def _client(self, caller: Principal) -> ClientCall:
        return ClientCall(self._api, dataclasses.replace(caller, relayed=True))


def _assign(cron: pb.Cron, source: pb.Cron, fields: Collection[str]) -> None:
    for field in fields:
        cron.ClearField(field)  # type: ignore[arg-type]
    cron.MergeFrom(pb.Cron(**{field.name: value for field, value in source.ListFields() if field.name in fields}))
    cron.enabled = cron.enabled or not cron.HasField("enabled")


def _reach(caller: Principal) -> tuple[bool, bool]:
    """Order the callers of one role: an end user, a graph that acts for one, and a backend."""
    return not caller.end_user, not caller.restricted


def _admits(permit: Permit, record: stored.CronRecord) -> bool:
    return permit.admits(record.owner, metadata_of(record.cron))


def _metadata_filter(request: pb.ListCronsRequest) -> dict[str, Any]:
    return check_filter(metadata_of(pb.Cron(metadata_json=request.metadata_json)))


def _parse_id(text: str) -> str:
    if not isinstance(id := as_handlers_id(text.strip().lower()), uuid.UUID):
        raise InvalidArgument(f"cron_id is {text!r:.80}; a cron's id is a UUID, as `stepwell crons` lists")
    return str(id)
