"""The client's calls about webhooks."""

from collections.abc import AsyncGenerator

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.results.webhooks import Webhook
from stepwell.v1 import webhook_pb2


class WebhookMethods:
    """Gives the client its methods for undelivered webhooks."""

    _connection: Connection

    async def webhooks(self) -> AsyncGenerator[Webhook, None]:
        """Yield the webhooks that have failed and are still undelivered, newest first. This needs the admin role."""
        async for page in self._connection.pages(webhook_pb2.ListWebhooksRequest(), webhook_pb2.ListWebhooksResponse):
            for webhook in page.webhooks:
                yield decode(Webhook, webhook)

    async def retry_webhook(self, id: str) -> Webhook:
        """Send an undelivered webhook again now, with a fresh count of tries. This needs the admin role."""
        request = webhook_pb2.RetryWebhookRequest(webhook_id=id)
        return decode(Webhook, (await self._connection.call(request, webhook_pb2.RetryWebhookResponse)).webhook)
