import asyncio

import pytest

from stepwell.errors import InvalidArgument, QueueFull, RequestIdReused, SessionBusy
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import STOP_KIND_CANCEL, AcceptRunRequest
from tests.state.driver import TENANT, checkpoint, claimant, status
from tests.support.leftovers import keys_left


async def test_an_accepted_run_is_queued_with_a_ticket(state):
    run = (await state.submit(text='{"n": 1}')).run

    assert (status(run), run.segment, run.attempt, run.priority) == ("QUEUED", 1, 1, -3)
    assert (run.agent, run.session_id, run.user_id) == ("support", "s", "ann")
    read = await state.read(run.id, with_spec=True)
    assert (read.run.run, read.spec.input_json) == (run, '{"n": 1}')
    [ticket] = (await state.sweep()).tickets
    assert (ticket.run.tenant, ticket.run.run_id) == (TENANT, run.id)
    assert (ticket.agent, ticket.user_id, ticket.priority) == ("support", "ann", -3)
    assert ticket.ready_us == run.create_time.ToMicroseconds()


async def test_a_repeated_request_gives_the_same_run_and_a_changed_one_is_refused(state):
    first, second = await asyncio.gather(state.submit(request="r"), state.submit(request="r"))

    assert first == second
    assert await state.log(first.run.id) == [(1, "QUEUED")]
    with pytest.raises(RequestIdReused):
        await state.submit(request="r", text='{"other": 1}')


async def test_a_run_claimed_as_it_is_accepted_has_no_ticket_and_only_its_claimant_gets_it_again(state):
    mine = claimant()
    first = await state.submit(request="r", claimant=mine)

    assert (status(first.run), first.run.agent_version) == ("RUNNING", "v1")
    assert not first.claim.HasField("spec")
    assert await state.ready() == []
    assert await state.submit(request="r", claimant=mine) == first
    assert not (await state.submit(request="r", claimant=claimant())).HasField("claim")
    assert await state.log(first.run.id) == [(1, "QUEUED"), (2, "RUNNING")]


async def test_one_of_many_claimants_wins_and_its_token_gives_the_same_claim(state):
    run_id = await state.queued(text="[1]")

    claims = await asyncio.gather(*(state.claim(run_id, token=str(number)) for number in range(8)))

    [(winner, claim)] = [(number, claim) for number, claim in enumerate(claims) if claim]
    assert claim.spec.input_json == "[1]"
    assert await state.claim(run_id, token=str(winner)) == claim


async def test_a_session_serves_its_runs_in_order(state):
    first = await state.running()
    second = await state.submit(claimant=claimant())
    third = await state.queued()

    assert not second.HasField("claim")
    assert second.run.blocked_by_run_id == first.run_id
    assert await state.claim(second.run.id) is None
    await state.release(first)
    assert await state.ready() == [second.run.id]
    assert (await state.run(second.run.id)).blocked_by_run_id == ""
    assert (await state.run(third)).blocked_by_run_id == second.run.id


async def test_reject_refuses_only_a_busy_session(state):
    lease = await state.running(if_busy="REJECT")

    with pytest.raises(SessionBusy, match=lease.run_id):
        await state.submit(if_busy="REJECT")
    await state.release(lease)
    assert status((await state.submit(if_busy="REJECT")).run) == "QUEUED"


async def test_interrupt_cancels_the_line_and_waits_for_the_running_run(state):
    lease, waiting = await state.running(), await state.queued()

    new = await state.queued(if_busy="INTERRUPT")

    assert [await state.status(run) for run in (lease.run_id, waiting)] == ["RUNNING", "CANCELLED"]
    assert (await state.commit(lease)).stop == STOP_KIND_CANCEL
    await state.release(lease, "CANCELLED")
    claim = await state.claim(new)
    assert (claim.unfinished_run_id, claim.undo_run_ids) == (lease.run_id, [])


async def test_rollback_replaces_a_paused_run_at_once(state):
    lease = await state.running()
    await state.release(lease, "PAUSED INTERRUPT")
    await state.queued()

    claim = (await state.submit(if_busy="ROLLBACK", claimant=claimant())).claim

    assert await state.status(lease.run_id) == "CANCELLED"
    assert claim.undo_run_ids == [lease.run_id]
    assert await state.ready() == []


async def test_what_must_be_cleaned_up_is_in_every_claim_until_a_commit_says_so(state):
    first = await state.running()
    second = await state.queued(if_busy="ROLLBACK")
    await state.release(first, "CANCELLED", checkpoints=[checkpoint("1")])
    await state.release((await state.claim(second)).lease, "FAILED ERROR")

    claim = await state.claim(third := await state.queued())
    assert (claim.unfinished_run_id, claim.undo_run_ids) == (first.run_id, [first.run_id])
    await state.release(claim.lease, "QUEUED", cleaned_up=True)
    claim = await state.claim(third)
    assert (claim.unfinished_run_id, claim.undo_run_ids) == ("", [])


async def test_a_run_cannot_tidy_away_its_own_rollback(state):
    lease = await state.running()
    new = await state.queued(if_busy="ROLLBACK")

    await state.release(lease, cleaned_up=True)

    assert (await state.claim(new)).undo_run_ids == [lease.run_id]


async def test_a_delayed_run_joins_the_line_when_it_is_due(state):
    delayed = (await state.submit(delay_ms=60_000, timeout_ms=30_000, claimant=claimant())).run
    lease = await state.running()

    assert delayed.start_time.seconds - delayed.create_time.seconds == 60
    assert delayed.deadline_time.seconds - delayed.create_time.seconds == 90
    assert (await state.run(delayed.id)).blocked_by_run_id == ""
    state.pass_time(61)
    assert await state.ready() == []
    assert (await state.run(delayed.id)).blocked_by_run_id == lease.run_id
    await state.release(lease)
    assert await state.ready() == [delayed.id]


async def test_a_delayed_run_interrupts_only_when_it_is_due(state):
    earlier = await state.queued()
    delayed = await state.queued(delay_ms=60_000, if_busy="INTERRUPT")

    assert await state.ready() == [earlier]
    state.pass_time(61)
    assert await state.ready() == [delayed]
    assert await state.status(earlier) == "CANCELLED"


async def test_a_tenant_cannot_queue_more_than_its_bound_over_all_partitions(start):
    state = await start(queue={"max_runs": 5})

    results = await asyncio.gather(*(state.submit(f"s{n}", "r") for n in range(20)), return_exceptions=True)

    runs = [result.run for result in results if not isinstance(result, QueueFull)]
    assert len(runs) == 5
    assert (await state.submit(runs[0].session_id, "r")).run == runs[0]
    assert status((await state.submit(tenant="other")).run) == "QUEUED"
    await state.claim(runs[0].id)
    await state.submit()
    with pytest.raises(QueueFull, match="5 runs"):
        await state.submit()


async def test_replicas_count_each_others_queued_runs(start):
    one, other = await start(queue={"max_runs": 4}), await start(queue={"max_runs": 4})
    for replica in (one, other, one, other):
        await replica.submit()

    for replica in (one, other):
        with pytest.raises(QueueFull):
            await replica.submit()


async def test_a_nearly_full_redis_refuses_new_runs_and_lets_the_running_finish(state):
    lease = await state.running()
    # So that the last twentieth is more than a few buffers.
    state.redis.setbit("ballast", 8 * 50 * 2**20, 1)
    state.redis.config_set("maxmemory", int(state.redis.info("memory")["used_memory"] * 1.05))
    try:
        with pytest.raises(QueueFull, match="memory"):
            await state.submit("other")
        assert status((await state.release(lease, checkpoints=[checkpoint("1")])).run.run) == "SUCCEEDED"
    finally:
        state.redis.config_set("maxmemory", 0)


async def test_a_malformed_run_is_refused_and_leaves_nothing(state):
    with pytest.raises(InvalidArgument, match="UUID"):
        await state.runs.AcceptRun(AcceptRunRequest(tenant=TENANT, run=Run(id="7", session_id="s")))
    for fields in ({"session": ""}, {"delay_ms": -1}, {"timeout_ms": 2**62}, {"claimant": claimant(lease_ms=0)}):
        with pytest.raises(InvalidArgument):
            await state.submit(**fields)
    assert keys_left(state.redis) == []
