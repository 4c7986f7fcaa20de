"""WebhookService and OutboxService."""

import asyncio
import heapq
import random
import re
from collections import defaultdict
from urllib.parse import unquote

from stepwell._auth.principal import Principal
from stepwell._concurrency.activity import soonest_ms
from stepwell._redis.database import as_dict, escape
from stepwell._wire.ids import PARTITIONS, partition_of_run
from stepwell._wire.paging import bad_page_token, page_size
from stepwell.errors import InvalidArgument, RunNotFound, WebhookNotFound
from stepwell.v1 import outbox_pb2
from stepwell.v1 import webhook_pb2 as pb
from stepwell_state import records
from stepwell_state.partitions import RUN_ID, PartitionRouter

_KEPT_MS = 7 * 86_400_000
"""How long a webhook stays listed after Stepwell has given up on it."""
_ID = re.compile(rf"{RUN_ID.pattern}(_[0-9]{{1,15}}){{2}}")


class WebhookServicer:
    """Serves WebhookService to admins, and OutboxService to the schedulers that deliver webhooks."""

    def __init__(self, partitions: PartitionRouter) -> None:
        self._partitions = partitions
        self._database = partitions.database

    async def ListWebhooks(self, request: pb.ListWebhooksRequest, caller: Principal) -> pb.ListWebhooksResponse:
        tenant, size = escape(caller.tenant), page_size(request.page_size)
        highest = {partition: _highest(request.page_token, partition) for partition in range(PARTITIONS)}
        found = await self._database.script_across("read_failed_webhooks", highest, tenant=tenant, count=size + 1)
        entries = ((int(time), at, id) for at, flat in found.items() for id, time in as_dict(flat).items())
        newest, ids = heapq.nlargest(size + 1, entries), defaultdict(list)
        for _, at, id in newest[:size]:
            ids[at].append(id)
        views = await self._database.script_across("read_webhooks", ids, tenant=tenant)
        return pb.ListWebhooksResponse(
            webhooks=[records.to_webhook(view) for _, at, _ in newest[:size] if (view := views[at].pop(0))],
            next_page_token="{}-{}".format(*newest[size - 1]) if newest[size:] else "",
        )

    async def RetryWebhook(self, request: pb.RetryWebhookRequest, caller: Principal) -> pb.RetryWebhookResponse:
        id = request.webhook_id.strip().lower()
        packed = _ID.fullmatch(id) and await self._database.script(
            "retry_webhook", _partition(id), tenant=escape(caller.tenant), id=id
        )
        if not packed:
            raise WebhookNotFound(f"no undelivered webhook {id!r:.80}; `stepwell webhooks` lists them")
        return pb.RetryWebhookResponse(webhook=records.to_webhook(packed))

    async def TakeWebhooks(
        self, request: outbox_pb2.TakeWebhooksRequest, caller: Principal
    ) -> outbox_pb2.TakeWebhooksResponse:
        # In any order, so that no partition's backlog starves another's.
        partitions = random.sample(list(request.partitions), len(request.partitions))
        room, takes = request.count, []
        found = await self._database.script_across("find_webhooks", dict.fromkeys(partitions, 0), quiet=True)
        for at, due in found.items():
            if isinstance(due, list) and (count := min(due[0], room)):
                room -= count
                takes.append(self._database.script("take_webhooks", at, count=count, lease_ms=request.lease_ms))
        return outbox_pb2.TakeWebhooksResponse(
            taken=[
                outbox_pb2.TakenWebhook(tenant=unquote(tenant), webhook=records.to_webhook(packed))
                for taken in await asyncio.gather(*takes)
                for tenant, packed in taken
            ],
            wait_ms=0 if takes else soonest_ms(found.values()),
        )

    async def ReportWebhook(
        self, request: outbox_pb2.ReportWebhookRequest, caller: Principal
    ) -> outbox_pb2.ReportWebhookResponse:
        webhook = request.taken.webhook
        await self._database.script(
            "report_webhook",
            _partition(webhook.id),
            tenant=escape(request.taken.tenant),
            id=webhook.id,
            failures=webhook.failures,
            error=request.error or None,
            retry_ms=request.retry_ms or None,
            kept_ms=_KEPT_MS,
        )
        return outbox_pb2.ReportWebhookResponse()

    async def SetPushConfig(
        self, request: outbox_pb2.SetPushConfigRequest, caller: Principal
    ) -> outbox_pb2.SetPushConfigResponse:
        config = request.config
        push = {"url": config.url, "config": config.SerializeToString()}
        reply = await self._partitions.on_run(
            "set_push_config", request.run, id=config.id, push=push, limit=request.limit
        )
        if reply == b"full":
            raise InvalidArgument(f"a task has up to {request.limit} push configs; delete one first")
        return outbox_pb2.SetPushConfigResponse()

    async def ListPushConfigs(
        self, request: outbox_pb2.ListPushConfigsRequest, caller: Principal
    ) -> outbox_pb2.ListPushConfigsResponse:
        packed, *_ = await self._partitions.on_run(
            "read_run", request.run, after=None, with_spec=False, with_labels=False
        )
        if (record := records.unpack(packed)[b"record"]).get(b"deleted"):
            raise RunNotFound(f"no run {request.run.run_id!r}")
        configs = [outbox_pb2.PushConfig.FromString(push[b"config"]) for push in record.get(b"pushes", ())]
        return outbox_pb2.ListPushConfigsResponse(configs=configs)

    async def DeletePushConfig(
        self, request: outbox_pb2.DeletePushConfigRequest, caller: Principal
    ) -> outbox_pb2.DeletePushConfigResponse:
        await self._partitions.on_run("set_push_config", request.run, id=request.config_id)
        return outbox_pb2.DeletePushConfigResponse()


def _partition(id: str) -> int:
    return partition_of_run(id.partition("_")[0])


def _highest(token: str, partition: int) -> str:
    """Return the bound on a partition's times. Two partitions can have webhooks of the same microsecond."""
    if not token:
        return "+inf"
    if not (match := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,3})", token)):
        raise bad_page_token(token)
    return match[1] if partition < int(match[2]) else f"({match[1]}"
