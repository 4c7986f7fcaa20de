"""The client's calls about webhooks."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from datetime import datetime

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.results import RunReason, RunState
from stepwell.v1 import webhook_pb2


@dataclass(frozen=True)
class Webhook:
    id: str
    url: str
    """Empty for the config's `webhooks.url`."""
    run_id: str
    segment: int
    session: str
    agent: str
    state: RunState | None
    reason: RunReason | None
    create_time: datetime
    failures: int
    error: str
    retry_time: datetime | None
    """None once Stepwell has given up."""


class WebhookCalls:
    _connection: Connection

    async def webhooks(self) -> AsyncGenerator[Webhook, None]:
        """The webhooks that have failed and are still undelivered, newest first. For admins."""
        async for page in self._connection.pages(webhook_pb2.ListWebhooksRequest(), webhook_pb2.ListWebhooksResponse):
            for webhook in page.webhooks:
                yield decode(Webhook, webhook)

    async def retry_webhook(self, id: str) -> Webhook:
        """Send an undelivered webhook again now, with all its tries. For admins."""
        request = webhook_pb2.RetryWebhookRequest(webhook_id=id)
        return decode(Webhook, (await self._connection.call(request, webhook_pb2.RetryWebhookResponse)).webhook)
