"""The routes of crons."""

import json
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from google.protobuf.field_mask_pb2 import FieldMask
from pydantic import AfterValidator
from starlette.responses import Response

from stepwell._wire.assistants import assistant_id_of
from stepwell._wire.names import name_of
from stepwell.v1 import cron_pb2 as pb
from stepwell.v1 import cron_record_pb2 as stored
from stepwell_scheduler.app.crons.operations import Crons, Window
from stepwell_scheduler.app.crons.payloads import Durability, fields_of, metadata_of, payload_of
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.http_api.options import Names, Paged, Wanted, selected
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.http_api.run_options import Modes

_SAME_NAME = {"schedule", "timezone", "end_time", "enabled"}
_ORDERS = {
    "created_at": stored.CRON_ORDER_UNSPECIFIED,
    "updated_at": stored.CRON_ORDER_UPDATE_TIME,
    "next_run_date": stored.CRON_ORDER_NEXT_TIME,
    "end_time": stored.CRON_ORDER_END_TIME,
    "cron_id": stored.CRON_ORDER_ID,
    "assistant_id": stored.CRON_ORDER_ASSISTANT,
    "thread_id": stored.CRON_ORDER_SESSION,
}


def _in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("it must lie between the years 1 and 9999") from None


class _Change(Options):
    """What can be changed of a cron."""

    nullable = ("end_time",)

    schedule: str | None = None
    timezone: str | None = None
    end_time: Annotated[datetime, AfterValidator(_in_utc)] | None = None
    enabled: bool | None = None
    metadata: dict[str, Any] | None = None
    input: Any = None
    config: dict[str, Any] | None = None
    context: Any = None
    webhook: str | None = None
    multitask_strategy: Literal["enqueue", "reject", "interrupt", "rollback"] | None = None
    on_run_completed: Literal["delete", "keep"] | None = None
    interrupt_before: Names | None = None
    interrupt_after: Names | None = None
    stream_mode: Modes | None = None
    stream_subgraphs: bool | None = None
    durability: Durability | None = None
    checkpoint_during: bool | None = None
    """The older name of the choice between "async" and "exit". `durability` goes before it."""
    stream_resumable: bool = True
    """Every stream is."""

    def as_fields(self) -> dict[str, Any]:
        """Give each field of a cron that the request names."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        if self.checkpoint_during is not None and not self.durability:
            given["durability"] = "async" if self.checkpoint_during else "exit"
        fields = fields_of(given) | {name: given[name] for name in given.keys() & _SAME_NAME}
        if self.metadata is not None:
            fields["metadata_json"] = json.dumps(self.metadata, ensure_ascii=False)
        return fields


class _New(_Change):
    """The body of a request for a cron."""

    assistant_id: str
    schedule: str


class _Filter(Options):
    """The filters of a search or a count of crons."""

    assistant_id: str = ""
    thread_id: str = ""
    enabled: bool | None = None
    metadata: Wanted = {}

    def as_request(self, *, count: bool = False) -> pb.ListCronsRequest:
        metadata = json.dumps(self.metadata, ensure_ascii=False)
        return pb.ListCronsRequest(
            agent=self.assistant_id,
            session_id=self.thread_id,
            enabled=self.enabled,
            metadata_json=metadata,
            count=count,
        )


class _Search(_Filter, Paged):
    """The options of a search of crons."""

    sort_by: Literal[
        "created_at", "updated_at", "next_run_date", "end_time", "cron_id", "assistant_id", "thread_id"
    ] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"


async def create(request: HttpRequest, options: _New) -> Response:
    cron = pb.Cron(assistant_id=options.assistant_id, session_id=request.path.get("thread", ""), **options.as_fields())
    return reply(_describe(await request.client.ask(_crons(request).create, pb.CreateCronRequest(cron=cron))))


async def get(request: HttpRequest, _: Options) -> Response:
    wanted = pb.GetCronRequest(cron_id=request.path["cron"])
    return reply(_describe(await request.client.ask(_crons(request).get, wanted)))


async def patch(request: HttpRequest, options: _Change) -> Response:
    fields = options.as_fields()
    change = pb.UpdateCronRequest(
        cron_id=request.path["cron"], cron=pb.Cron(**fields), update_mask=FieldMask(paths=fields)
    )
    return reply(_describe(await request.client.ask(_crons(request).update, change)))


async def delete(request: HttpRequest, _: Options) -> Response:
    await request.client.ask(_crons(request).delete, pb.DeleteCronRequest(cron_id=request.path["cron"]))
    return Response(status_code=204)


async def search(request: HttpRequest, options: _Search) -> Response:
    selected(_describe(pb.Cron()), options.select)
    window = Window(options.offset, options.limit, _ORDERS[options.sort_by], options.sort_order == "asc")
    page = await request.client.ask(_crons(request).search, options.as_request(), window)
    headers = {"X-Pagination-Next": str(options.offset + options.limit)} if page.next_page_token else None
    return reply([selected(_describe(cron), options.select) for cron in page.crons], headers=headers)


async def count(request: HttpRequest, options: _Filter) -> Response:
    return reply((await request.client.ask(_crons(request).search, options.as_request(count=True))).count)


def _crons(request: HttpRequest) -> Crons:
    return Crons(request.client.api)


def _describe(cron: pb.Cron) -> dict[str, Any]:
    assistant, payload, tick = assistant_id_of(cron), payload_of(cron), cron.last_tick
    config = payload.get("config", {})
    config["configurable"] = config.get("configurable", {}) | {"cron_id": cron.id}
    last_tick = {
        "time": tick.time.ToDatetime(UTC),
        "outcome": name_of(pb.TickOutcome.DESCRIPTOR, tick.outcome).lower(),
        "run_id": tick.run_id or None,
        "thread_id": tick.session_id or None,
        "code": tick.reason or None,
        "detail": tick.message or None,
    }
    return {
        "cron_id": cron.id,
        "assistant_id": assistant,
        "thread_id": cron.session_id or None,
        "user_id": cron.user_id,
        "schedule": cron.schedule,
        "timezone": cron.timezone or None,
        "end_time": cron.end_time.ToDatetime(UTC) if cron.HasField("end_time") else None,
        "enabled": cron.enabled,
        "on_run_completed": None if cron.session_id else payload.get("on_run_completed", "delete"),
        "payload": payload | {"assistant_id": assistant, "config": config},
        "metadata": metadata_of(cron),
        "created_at": cron.create_time.ToDatetime(UTC),
        "updated_at": cron.update_time.ToDatetime(UTC),
        "next_run_date": cron.next_time.ToDatetime(UTC) if cron.HasField("next_time") else None,
        "last_tick": last_tick if cron.HasField("last_tick") else None,
    }
