"""Takes the due webhooks of this scheduler's partitions from state's outbox, and tries each."""

import asyncio
import contextlib

import httpx
import structlog

from stepwell._concurrency.backoff import backoff
from stepwell.errors import ConfigError, InvalidArgument, Unavailable
from stepwell.v1.outbox_pb2 import TakenWebhook
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.app.outbox import Outbox
from stepwell_scheduler.app.webhook_targets import OPERATORS, check_allowed
from stepwell_scheduler.webhooks.headers import fill_headers
from stepwell_scheduler.webhooks.payload import make_body, sign
from stepwell_scheduler.webhooks.push import make_notification

log = structlog.get_logger()

_AT_ONCE = 256
_IDLE_SECONDS = 0.5
_SPARE_SECONDS = 5.0
"""How much longer a webhook's lease is than its try may be."""
_LONGEST_PAUSE_SECONDS = 3600.0


class Sender:
    """Signs and posts webhooks, many at once."""

    def __init__(self, api: ApiDependencies, outbox: Outbox) -> None:
        self._api, host = api, api.host
        self._settings = host.settings.webhooks
        if self._settings.secret is None:
            raise ConfigError("webhooks.url needs STEPWELL_WEBHOOKS__SECRET, such as whsec_$(openssl rand -base64 32)")
        self._headers = fill_headers(self._settings)
        self._tasks = host.tasks
        self._outbox = outbox
        self._sending: set[asyncio.Task[None]] = set()
        self._client = httpx.AsyncClient(limits=httpx.Limits(max_connections=_AT_ONCE, max_keepalive_connections=20))
        host.resources.push_async_callback(self._client.aclose)

    async def send_due(self) -> float:
        """Begin to send what is due, pause, and give the seconds until more is."""
        if len(self._sending) == _AT_ONCE:
            await asyncio.wait(self._sending, return_when=asyncio.FIRST_COMPLETED)
        room = _AT_ONCE - len(self._sending)
        due = await self._outbox.take(room, self._settings.timeout + _SPARE_SECONDS)
        for taken in due.taken:
            self._sending.add(task := self._tasks.spawn(self._deliver(taken)))
            task.add_done_callback(self._sending.discard)
        await asyncio.sleep(0.02 if len(due.taken) == room else _IDLE_SECONDS)
        return due.wait_ms / 1000 - _IDLE_SECONDS

    async def _deliver(self, taken: TakenWebhook) -> None:
        webhook, settings, pause = taken.webhook, self._settings, 0.0
        # The lease runs out, and the webhook is due again.
        with contextlib.suppress(Unavailable):
            error = await self._try(taken)
            if error and webhook.failures < settings.retries:
                pause = backoff(
                    webhook.failures + 1, first=settings.backoff, longest=_LONGEST_PAUSE_SECONDS, jitter=(0.8, 1.2)
                )
            elif error:
                log.warning("gave up on a webhook", webhook=webhook.id, tenant=taken.tenant, error=error)
            await self._outbox.report(taken, error, pause)

    async def _try(self, taken: TakenWebhook) -> str:
        """Returns what went wrong, in words that hold nothing of the receiver's answer."""
        url, keys = taken.webhook.url, self._settings.keys(taken.tenant)
        own_headers: dict[str, str] = {}
        try:
            if not taken.webhook.push_config_id:
                body = make_body(taken, await self._outbox.read_run(taken))
            elif notification := await make_notification(self._api, taken):
                url, own_headers, body = notification
            else:
                return ""
            if url != OPERATORS:
                # Again, since the operator may have taken the host off the list.
                check_allowed(url, self._settings)
            elif self._settings.url:
                url, keys = self._settings.url, self._settings.keys()
            else:
                return "the config has no webhooks.url"
            # Not built by the client, which would add the cookies that another tenant's try was given.
            headers = self._headers | own_headers | sign(taken.webhook.id, body, keys)
            request = httpx.Request("POST", url, headers=headers, content=body)
            async with asyncio.timeout(self._settings.timeout):
                response = await self._client.send(request, stream=True, follow_redirects=False)
                await response.aclose()
        except (ConfigError, InvalidArgument) as error:
            return str(error)
        except TimeoutError:
            return f"no answer in {self._settings.timeout:g} s"
        except (httpx.HTTPError, httpx.InvalidURL, OverflowError) as error:
            return (
                f"{type(error).__name__}: {error}"[:200]
                if isinstance(error, httpx.ConnectError)
                else type(error).__name__
            )
        redirect = ", a redirect, which is never followed" * response.is_redirect
        return "" if response.is_success else f"HTTP {response.status_code}{redirect}"
