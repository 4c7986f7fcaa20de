"""State's side, with the clock moved by hand."""

import pytest

from stepwell._wire.ids import PARTITIONS
from stepwell.v1.outbox_pb2 import ReportWebhookRequest, TakeWebhooksRequest
from tests.state.conftest import start, state  # noqa: F401
from tests.state.driver import status


class Outbox:
    def __init__(self, driver):
        self.driver = driver

    async def take(self, count=10):
        request = TakeWebhooksRequest(partitions=range(PARTITIONS), count=count, lease_ms=600_000)
        return (await self.driver.channel.ask(request)).taken

    async def report(self, taken, **outcome):
        await self.driver.channel.ask(ReportWebhookRequest(taken=taken, **outcome))

    def pass_time(self, seconds):
        redis = self.driver.redis
        for name in redis.keys("*:outbox"):
            redis.zadd(name, {one: due - 1000 * seconds for one, due in redis.zrange(name, 0, -1, withscores=True)})

    def keys(self):
        return self.driver.redis.keys("*webhook*") + self.driver.redis.keys("*:outbox")


@pytest.fixture
def outbox(state):  # noqa: F811
    return Outbox(state)


async def test_an_end_that_no_scheduler_saw_is_posted_too(outbox):
    await outbox.driver.stop(await outbox.driver.queued("a", webhooks=["one"]), "CANCEL")
    await outbox.driver.queued("b", webhooks=["two"], timeout_ms=60_000)
    await outbox.driver.release(await outbox.driver.running("c"))
    await outbox.driver.lapse()

    taken = [*await outbox.take(1), *await outbox.take(1)]

    assert {one.webhook.url: status(one.webhook) for one in taken} == {"one": "CANCELLED", "two": "FAILED TIMEOUT"}
    assert await outbox.take() == []


async def test_one_that_its_sender_never_reports_is_leased_again_even_after_a_deletion(outbox):
    lease = await outbox.driver.running(webhooks=["one"])
    for _ in range(2):
        await outbox.driver.release(lease, number=1)
    (lost,) = await outbox.take()
    await outbox.driver.condemn()
    await outbox.driver.erase()

    assert await outbox.take() == []
    outbox.pass_time(601)
    (again,) = await outbox.take()

    assert again.webhook.id == lost.webhook.id
    assert outbox.keys()
    await outbox.report(again)
    assert outbox.keys() == []


async def test_a_failure_counts_once_and_one_that_was_given_up_is_forgotten_in_a_week(outbox):
    await outbox.driver.release(await outbox.driver.running(webhooks=["one"]))
    (taken,) = await outbox.take()
    for _ in range(2):
        await outbox.report(taken, error="HTTP 500", retry_ms=3_600_000)
    outbox.pass_time(3000)
    assert await outbox.take() == []
    outbox.pass_time(601)
    (taken,) = await outbox.take()
    assert (taken.webhook.failures, taken.webhook.error) == (1, "HTTP 500")

    await outbox.report(taken, error="HTTP 500")

    for days, kept in ((6, True), (2, False)):
        outbox.pass_time(days * 86_400)
        assert (await outbox.take(), bool(outbox.keys())) == ([], kept)
