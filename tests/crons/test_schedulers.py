"""Real schedulers, of which one dies at the worst point."""

import pytest

from stepwell import Client
from tests.crons.ticking import CONFIG, LEAP_DAY
from tests.support.deployments import ForkedDeployment
from tests.support.sql import connected
from tests.support.waiting import until

pytestmark = pytest.mark.slow

# Between the submit and the report, a tick's run is stored and its cron does not know it.
REFUSE_REPORTS = """
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE connection_failure; END $$;
CREATE TRIGGER no_reports BEFORE UPDATE ON stepwell_state_crons FOR EACH ROW
    WHEN (NEW.next_us <> OLD.next_us) EXECUTE FUNCTION refuse()
"""
LOG_TICKS = """
CREATE TABLE ticks (cron bytea, time bigint);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO ticks VALUES (OLD.id, OLD.next_us); RETURN NEW; END $$;
CREATE TRIGGER noted AFTER UPDATE ON stepwell_state_crons FOR EACH ROW
    WHEN (NEW.next_us <> OLD.next_us AND NEW.updated_us = OLD.updated_us) EXECUTE FUNCTION note()
"""


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_each_tick_starts_one_run_whichever_scheduler_dies(database_url):
    def sql(statements):
        with connected(database_url) as connection:
            result = connection.exec_driver_sql(statements)
            return result.all() if result.returns_rows else None

    def wait_for_ticks(more):
        goal = len(sql("SELECT * FROM ticks")) + more
        until(lambda: len(sql("SELECT * FROM ticks")) >= goal, 60)

    env = {"STEPWELL_SCHEDULER__LEASE": "2s"}
    with (
        ForkedDeployment(CONFIG, schedulers=2, database_url=database_url, env=env) as stepwell,
        Client(stepwell.addresses[1]) as other,
    ):
        sql(LOG_TICKS)
        client, crons = stepwell.client, []
        for number, maker in enumerate([client, other] * 2):
            if session := f"s{number}" * (number < 2):
                maker.session(session).set_attributes({"a": 1})
            # With this strategy no tick is skipped, so each must have a run.
            options = {"session": session or None, "user": f"u{number}", "if_busy": "interrupt"}
            crons.append(maker.create_cron("clerk", "* * * * * *", **options))
        wait_for_ticks(8)

        sql(REFUSE_REPORTS)
        until(lambda: client.count_runs() == len(sql("SELECT * FROM ticks")) + len(crons), 60)
        client.update_cron(crons[2].id, input={"do": "other"}, keep_sessions=True)
        stepwell.restart("scheduler", 0)
        sql("DROP TRIGGER no_reports ON stepwell_state_crons")
        wait_for_ticks(8)
        stepwell.kill("scheduler", 1)
        wait_for_ticks(8)

        sql("ALTER TABLE ticks ADD UNIQUE (cron, time)")
        for cron in crons:
            client.update_cron(cron.id, schedule=LEAP_DAY)
        until(lambda: all(f"{cron.next_time:%m-%d %X}" == "02-29 00:00:00" for cron in client.crons()), 60)
        ticked = dict(sql("SELECT convert_from(cron, 'UTF8'), count(*) FROM ticks GROUP BY cron"))
        assert {cron.id: client.count_runs(user=cron.user) for cron in crons} == ticked
