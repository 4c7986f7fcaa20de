"""The webhooks that are due, for whichever protocol delivers them."""

import math

from stepwell.errors import RunNotFound
from stepwell.v1.outbox_pb2 import ReportWebhookRequest, TakenWebhook, TakeWebhooksRequest, TakeWebhooksResponse
from stepwell.v1.run_state_pb2 import ReadRunRequest, ReadRunResponse, RunRef
from stepwell_scheduler.app.reader import RunReader
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.peers import Peers


class Outbox:
    """Takes this scheduler's due webhooks from state, and reports how each try went."""

    def __init__(self, peers: Peers, reader: RunReader, membership: Membership) -> None:
        self._peers = peers
        self._reader = reader
        self._membership = membership

    async def take(self, count: int, lease_seconds: float) -> TakeWebhooksResponse:
        """A webhook that is not reported within its lease is due again."""
        partitions = self._membership.ring.partitions(self._membership.me.name)
        request = TakeWebhooksRequest(partitions=partitions, count=count, lease_ms=math.ceil(1000 * lease_seconds))
        return await self._peers.outbox.TakeWebhooks(request)

    async def report(self, taken: TakenWebhook, error: str, retry_seconds: float) -> None:
        """A webhook that has failed is tried again after `retry_seconds`, or given up if that is 0."""
        report = ReportWebhookRequest(taken=taken, error=error, retry_ms=math.ceil(1000 * retry_seconds))
        await self._peers.outbox.ReportWebhook(report)

    async def read_run(self, taken: TakenWebhook) -> ReadRunResponse:
        """Give the webhook's run with its output, or an empty response if the run has been deleted."""
        ref = RunRef(tenant=taken.tenant, run_id=taken.webhook.run_id)
        try:
            found = await self._peers.runs.ReadRun(ReadRunRequest(run=ref, with_labels=True))
            await self._reader.with_output(ref, found.run)
        except RunNotFound:
            return ReadRunResponse()
        return found
