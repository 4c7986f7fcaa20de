"""Brings a cron's tick forward, by changing its row as the passing of time would."""

import itertools
import time
from pathlib import Path

from sqlalchemy import select, update

from stepwell.v1.cron_record_pb2 import CronRecord
from stepwell_state.tables import CRONS
from tests.support.sql import connected
from tests.support.waiting import until

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"
LEAP_DAY = "0 0 29 2 *"
JWT = {"issuer": "https://login.example.com/", "audience": "stepwell", "secret": "s" * 32}


class Ticks:
    def __init__(self, deployment):
        self._deployment = deployment
        self._bell = deployment.client.create_cron("clerk", LEAP_DAY, enabled=False)
        self._seconds = itertools.count(int(time.time()) - 86_400)

    def record(self, id):
        with connected(self._deployment.database_url) as sql:
            return CronRecord.FromString(sql.scalar(select(CRONS.c.record).where(CRONS.c.id == id)))

    def due(self, id):
        """The cron's record, with a tick of yesterday still to start."""
        record = self.record(id)
        record.cron.next_time.FromSeconds(next(self._seconds))
        return record

    def run(self, record):
        """Stores the record, and gives its cron once a scheduler has reported on its tick."""
        id = record.cron.id
        record.cron.ClearField("last_tick")
        with connected(self._deployment.database_url) as sql:
            sql.execute(update(CRONS).where(CRONS.c.id == id).values(record=record.SerializeToString(), due_us=1))
        # Any change of a cron has the scheduler look at once.
        self._deployment.client.update_cron(self._bell.id, enabled=False)
        until(lambda: self.record(id).cron.HasField("last_tick"))

    def next(self, client, id):
        self.run(self.due(id))
        return client.cron(id).last_tick


def seen(client, tick):
    assert tick.outcome == "STARTED", tick
    return client.run(tick.run_id).wait(30).output["seen"]
