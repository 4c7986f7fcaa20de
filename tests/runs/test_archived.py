"""Segments' ids and deleted runs once their sessions have left Redis, on both databases."""

import contextlib

import pytest
import redis
from sqlalchemy import func, select

from stepwell import errors
from stepwell._archive.keys import SessionName
from stepwell_observer.packs import unpack
from stepwell_observer.tables import CONTENT, RECORDS
from stepwell_state.tables import RUN_TOOLS, RUNS
from tests.history.shop import wait_until_moved
from tests.runs.conftest import CONFIG
from tests.runs.jobs import job
from tests.support.deployments import InProcessDeployment
from tests.support.sql import connected
from tests.support.waiting import until


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def stepwell(request):
    with contextlib.ExitStack() as stack:
        url = None
        if request.param == "postgresql":
            url = stack.enter_context(request.getfixturevalue("postgresql").empty_schema())
        one = stack.enter_context(
            InProcessDeployment(CONFIG, database_url=url, env={"STEPWELL_RETENTION__HOT": "100ms"})
        )
        one.redis = stack.enter_context(redis.Redis.from_url(one.redis_url))
        yield one


def count(stepwell, column, session):
    with connected(stepwell.database_url) as connection:
        return connection.scalar(select(func.count()).where(column == SessionName("default", session).key))


def content_of(stepwell, session):
    query = select(CONTENT.c.pack).where(CONTENT.c.session_key == SessionName("default", session).key)
    with connected(stepwell.database_url) as connection:
        return b"".join(node for pack in connection.scalars(query) for node in unpack(pack))


def prompts_of(run):
    return [step.input[-1]["content"] for step in run.trace().steps]


def test_an_archived_run_is_found_and_deleted_by_a_segments_id(stepwell, sdk_for, outbox):
    sdk, grpc = sdk_for(None), stepwell.client
    sdk.runs.wait("old", "clerk", input=job(asks=1, mail=outbox, prompts=["hello"]), if_not_exists="create")
    state = sdk.runs.wait("old", "clerk", command={"resume": True})
    second, first = (run["run_id"] for run in sdk.runs.list("old"))
    wait_until_moved(stepwell, "old", "state", "toolgateway")
    columns = RUNS.c.session, RUN_TOOLS.c.session, RECORDS.c.session_key, CONTENT.c.session_key

    assert grpc.run(second).trace().run.id == first
    assert all(count(stepwell, column, "old") for column in columns)
    grpc.run(second).delete()

    until(lambda: not any(count(stepwell, column, "old") for column in columns))
    wait_until_moved(stepwell, "old")
    assert grpc.session("old").state().values == state
    with pytest.raises(errors.RunNotFound):
        grpc.run(first).get()


def test_a_deleted_familys_writes_still_guard_its_session_and_a_fork(stepwell, outbox):
    grpc = stepwell.client
    run = grpc.submit("boss", job(mail=outbox), session="family")
    run.wait(60)
    sessions = grpc.session("family"), grpc.session("family").fork()
    first = list(sessions[0].history())[-1].id

    run.delete()
    wait_until_moved(stepwell, "family")

    assert grpc.count_runs(session="family") == grpc.count_runs(agent="boss") == 0
    with pytest.raises(errors.RunNotFound):
        run.get()
    for session in sessions:
        with pytest.raises(errors.WritesNotAcknowledged, match="mail"):
            session.fork(first)


@pytest.mark.parametrize("is_busy", [False, True])
def test_only_the_content_that_no_other_trace_shares_goes(stepwell, gate, is_busy):
    grpc, session = stepwell.client, f"shared-{is_busy}"
    doomed = grpc.submit("clerk", job(prompts=["secret", "common", "later"]), session=session)
    kept = grpc.submit("clerk", job(prompts=["common"], **({"gate": gate} if is_busy else {})), session=session)
    until(lambda: prompts_of(kept))
    assert b"secret" in content_of(stepwell, session)
    if not is_busy:
        kept.wait(60)

    doomed.delete()
    gate.touch()
    (last := grpc.submit("clerk", job(prompts=["later"]), session=session)).wait(60)

    assert (prompts_of(last), prompts_of(kept)) == (["later"], ["common"])
    assert b"secret" not in content_of(stepwell, session)
