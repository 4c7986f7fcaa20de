"""A steer of a run that is on an old version of its agent."""

import pytest

from stepwell import Client
from tests.steering.chatting import texts, user
from tests.support.waiting import until
from tests.versions.fleet import Fleet

pytestmark = pytest.mark.slow


def test_an_old_run_takes_a_steer_on_its_version_and_one_that_it_leaves_starts_on_the_new(tmp_path):
    with Fleet(tmp_path) as fleet:
        client = fleet.client
        fleet.start(1, "old")
        with Client(fleet.addresses[1]) as early:
            approved, cancelled = (client.run(early.submit("payer", user("pay")).wait(30).id) for _ in range(2))
        fleet.start(0, "new")
        new, old = (one.version for one in client.versions("payer"))
        for run in (approved, cancelled):
            assert client.submit("payer", user("left"), session=run.get().session, if_busy="steer").id == run.id

        approved.approve(approved.calls()[0].id)
        cancelled.cancel()

        # This model asks for another refund when it reads a user's message.
        until(lambda: len(approved.calls()) == 2)
        run = approved.wait(30)
        assert (texts(run), run.agent_version) == (["pay", "refund()", "old", "left", "refund()"], old)
        run = client.run(cancelled.wait(30).next_run_id).wait(30)
        assert (texts(run)[-2:], run.agent_version) == (["left", "refund()"], new)
