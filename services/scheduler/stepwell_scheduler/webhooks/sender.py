"""Takes the due webhooks of this scheduler's partitions from state's outbox, and tries each."""

import asyncio
import contextlib
import math
import random

import httpx
import structlog

from stepwell._serving.host import Host
from stepwell.errors import ConfigError, InvalidArgument, RunNotFound, Unavailable
from stepwell.v1.outbox_pb2 import ReportWebhookRequest, TakenWebhook, TakeWebhooksRequest
from stepwell.v1.run_state_pb2 import ReadRunRequest, ReadRunResponse, RunRef
from stepwell_scheduler.app.reader import Reader
from stepwell_scheduler.app.webhook_targets import OPERATORS, check_allowed
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.webhooks.payload import make_body, sign

log = structlog.get_logger()

_AT_ONCE = 256
_IDLE_SECONDS = 0.5
_SPARE_SECONDS = 5.0
"""Of a loan, beyond the try itself."""
_LONGEST_PAUSE_SECONDS = 3600.0


class Sender:
    def __init__(self, host: Host, peers: Peers, reader: Reader, membership: Membership) -> None:
        self._settings = host.settings.webhooks
        if self._settings.secret is None:
            raise ConfigError("webhooks.url needs STEPWELL_WEBHOOKS__SECRET, such as whsec_$(openssl rand -base64 32)")
        self._tasks = host.tasks
        self._peers = peers
        self._reader = reader
        self._membership = membership
        self._sending: set[asyncio.Task[None]] = set()
        self._client = httpx.AsyncClient(limits=httpx.Limits(max_connections=_AT_ONCE, max_keepalive_connections=20))
        host.resources.push_async_callback(self._client.aclose)

    async def send_due(self) -> None:
        if len(self._sending) == _AT_ONCE:
            await asyncio.wait(self._sending, return_when=asyncio.FIRST_COMPLETED)
        request = TakeWebhooksRequest(
            partitions=self._membership.ring.partitions(self._membership.me.name),
            count=_AT_ONCE - len(self._sending),
            loan_ms=math.ceil(1000 * (self._settings.timeout + _SPARE_SECONDS)),
        )
        due = (await self._peers.outbox.TakeWebhooks(request)).taken
        for taken in due:
            self._sending.add(task := self._tasks.spawn(self._deliver(taken)))
            task.add_done_callback(self._sending.discard)
        await asyncio.sleep(0.02 if due and len(due) == request.count else _IDLE_SECONDS)

    async def _deliver(self, taken: TakenWebhook) -> None:
        webhook, settings = taken.webhook, self._settings
        # The loan runs out, and the webhook is due again.
        with contextlib.suppress(Unavailable):
            report = ReportWebhookRequest(taken=taken, error=await self._try(taken))
            if report.error and webhook.failures < settings.retries:
                pause = min(settings.backoff * 2 ** min(webhook.failures, 40), _LONGEST_PAUSE_SECONDS)
                report.retry_ms = math.ceil(1000 * pause * random.uniform(0.8, 1.2))
            elif report.error:
                log.warning("gave up on a webhook", webhook=webhook.id, tenant=taken.tenant, error=report.error)
            await self._peers.outbox.ReportWebhook(report)

    async def _try(self, taken: TakenWebhook) -> str:
        """Returns what went wrong, in words that hold nothing of the receiver's answer."""
        url, keys = taken.webhook.url, self._settings.keys(taken.tenant)
        try:
            if url != OPERATORS:
                # Again, since the operator may have taken the host off the list.
                check_allowed(url, self._settings)
            elif self._settings.url:
                url, keys = self._settings.url, self._settings.keys()
            else:
                return "the config has no webhooks.url"
            body = make_body(taken, await self._read_run(taken))
            # Not built by the client, which would add the cookies that another tenant's try was given.
            request = httpx.Request("POST", url, headers=sign(taken.webhook.id, body, keys), content=body)
            async with asyncio.timeout(self._settings.timeout):
                response = await self._client.send(request, stream=True, follow_redirects=False)
                await response.aclose()
        except InvalidArgument as error:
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

    async def _read_run(self, taken: TakenWebhook) -> ReadRunResponse:
        ref = RunRef(tenant=taken.tenant, run_id=taken.webhook.run_id)
        try:
            found = await self._peers.runs.ReadRun(ReadRunRequest(run=ref, with_labels=True))
            await self._reader.with_output(ref, found.run)
        except RunNotFound:
            return ReadRunResponse()
        return found
