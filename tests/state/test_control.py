import asyncio

import pytest

from stepwell.errors import RunNotFound, WrongRunState
from stepwell.v1.run_pb2 import Interrupt, RunError, Usage
from stepwell.v1.run_state_pb2 import STOP_KIND_CANCEL, Outcome, Question
from tests.state.driver import checkpoint, status

QUESTION = Outcome(questions=[Question(interrupt=Interrupt(id="i"))])


async def test_cancelling_an_unheld_run_ends_it_wherever_it_waits(state):
    first, second, third = [await state.queued() for _ in range(3)]
    delayed = await state.queued(delay_ms=1000, timeout_ms=1000)

    for run_id in (second, first, delayed, first):
        assert status(await state.stop(run_id, "CANCEL")) == "CANCELLED"

    state.pass_time(10)
    assert await state.ready() == [third]
    assert await state.log(first) == [(1, "QUEUED"), (2, "CANCELLED")]
    assert (await state.claim(third)).unfinished_run_id == ""


async def test_cancelling_a_paused_run_frees_its_session(state):
    lease, waiting = await state.running(), await state.queued()
    await state.release(lease, "PAUSED INTERRUPT", QUESTION)
    assert await state.ready() == []

    assert not (await state.stop(lease.run_id, "CANCEL")).interrupts
    assert (await state.claim(waiting)).unfinished_run_id == lease.run_id


@pytest.mark.parametrize(
    ("stops", "released", "result"),
    [
        (["CANCEL"], "PAUSED INTERRUPT", "CANCELLED"),
        (["CANCEL"], "SUCCEEDED", "SUCCEEDED"),
        (["PAUSE", "CANCEL", "PAUSE", "TIMEOUT"], "QUEUED", "CANCELLED"),
        (["TIMEOUT"], "PAUSED INTERRUPT", "FAILED TIMEOUT"),
        (["PAUSE"], "QUEUED", "PAUSED REQUESTED"),
        (["PAUSE"], "PAUSED INTERRUPT", "PAUSED INTERRUPT"),
    ],
)
async def test_a_pending_stop_outranks_a_release_that_is_not_final(state, stops, released, result):
    lease = await state.running()
    for kind in stops:
        assert status(await state.stop(lease.run_id, kind)) == "RUNNING"

    run = (await state.release(lease, released, QUESTION if "INTERRUPT" in released else None)).run.run

    assert status(run) == result
    assert bool(run.interrupts) == ("INTERRUPT" in result)
    assert await state.ready() == []


async def test_a_holder_hears_of_a_stop_at_its_next_heartbeat_and_commit(state):
    lease = await state.running()
    await state.stop(lease.run_id, "CANCEL")

    [order] = (await state.heartbeat(lease)).stops
    assert (order.run.run_id, order.stop) == (lease.run_id, STOP_KIND_CANCEL)
    assert (await state.commit(lease)).stop == STOP_KIND_CANCEL


async def test_a_waiting_run_pauses_when_its_turn_comes(state):
    first, second = await state.queued(), await state.queued()

    assert status(await state.stop(second, "PAUSE")) == "QUEUED"
    assert status(await state.stop(first, "PAUSE")) == "PAUSED REQUESTED"
    assert await state.ready() == []
    await state.requeue(first)
    assert (await state.release((await state.claim(first)).lease)).stop == 0
    assert await state.status(second) == "PAUSED REQUESTED"


async def test_a_deadline_fails_a_run_in_any_state_but_a_final_one(state):
    queued = await state.queued("a", timeout_ms=60_000)
    paused, held, done = [await state.running(session, timeout_ms=60_000) for session in "bcd"]
    await state.release(paused, "PAUSED INTERRUPT", QUESTION)
    await state.release(done)
    state.pass_time(61)
    await state.sweep()

    await state.release(held, "QUEUED")
    for run_id in (queued, paused.run_id, held.run_id):
        run = await state.run(run_id)
        assert (status(run), run.error.type, run.interrupts) == ("FAILED TIMEOUT", "Timeout", [])
    assert await state.status(done.run_id) == "SUCCEEDED"


async def test_of_two_resumes_at_once_one_takes_effect(state):
    lease = await state.running()
    await state.release(lease, "PAUSED INTERRUPT", QUESTION)

    results = await asyncio.gather(
        *(state.requeue(lease.run_id, request_id=name, answers=[Question(answer_json=name)]) for name in "12"),
        return_exceptions=True,
    )

    [winner] = [name for name, result in zip("12", results, strict=True) if not isinstance(result, WrongRunState)]
    claim = await state.claim(lease.run_id)
    assert (claim.run.run.segment, claim.answers, claim.run.questions) == (2, [Question(answer_json=winner)], [])


async def test_a_repeated_resume_does_not_answer_the_next_question(state):
    lease, answers = await state.running(), [Question(answer_json="false")]
    run_id = lease.run_id
    await state.release(lease, "PAUSED INTERRUPT")
    await state.requeue(run_id, request_id="r", answers=answers)
    await state.release((await state.claim(run_id)).lease, "PAUSED REQUESTED")

    assert status(await state.requeue(run_id, request_id="r")) == "PAUSED REQUESTED"
    with pytest.raises(WrongRunState, match=r"is PAUSED \(REQUESTED\) in segment 2, not PAUSED in segment 1"):
        await state.requeue(run_id, segment=1)
    with pytest.raises(WrongRunState):
        await state.requeue(run_id, "PAUSED OUTCOME_UNKNOWN")
    await state.requeue(run_id, "PAUSED REQUESTED", segment=2)
    assert (await state.claim(run_id)).answers == answers


async def test_a_retry_starts_a_new_segment_with_fresh_limits(state):
    lease = await state.running(text="[1]", timeout_ms=60_000)
    await state.release(lease, "FAILED ERROR", Outcome(error=RunError(type="E")), usage=Usage(steps=7))

    run = await state.requeue(lease.run_id, "FAILED")

    assert (status(run), run.segment, run.HasField("error"), run.HasField("deadline_time")) == ("QUEUED", 2, 0, 0)
    state.pass_time(61)
    assert await state.ready() == [run.id]
    claim = await state.claim(run.id)
    assert (claim.run.retries, claim.steps_before_retry, claim.unfinished_run_id, claim.spec.input_json) == (
        1,
        7,
        "",
        "[1]",
    )
    assert [state.redis.ttl(log) for log in state.redis.keys("*:events:*")] == [-1]


async def test_sequences_go_on_after_a_retry_of_a_run_whose_events_have_expired(state):
    lease = await state.running()
    await state.release(lease, "FAILED ERROR")
    state.redis.delete(*state.redis.keys("*:events:*"))

    await state.requeue(lease.run_id, "FAILED")

    assert await state.log(lease.run_id, after=1) == [(4, "QUEUED")]
    assert await state.log(lease.run_id, after=99) == []


@pytest.mark.parametrize("since", ["queued", "ran", "edited", "condemned"])
async def test_a_run_cannot_be_retried_once_its_session_has_moved_on(state, since):
    lease = await state.running()
    await state.release(lease, "FAILED ERROR")
    match since:
        case "queued":
            await state.queued()
        case "ran":
            await state.release(await state.running())
        case "edited":
            await state.commit(await state.open(), checkpoints=[checkpoint("1")])
        case "condemned":
            await state.condemn()

    with pytest.raises(WrongRunState, match="moved on"):
        await state.requeue(lease.run_id, "FAILED")


async def test_a_run_that_timed_out_in_the_queue_can_be_retried_after_a_pruning(state):
    run_id = await state.queued()
    await state.stop(run_id, "TIMEOUT")
    await state.drop(await state.open())

    assert status(await state.requeue(run_id, "FAILED")) == "QUEUED"


@pytest.mark.parametrize("run_id", ["", "zz", "00000000-0000-4000-8000-000000000000"])
async def test_an_unknown_run_is_not_found(state, run_id):
    for call in (state.read(run_id), state.stop(run_id, "CANCEL"), state.requeue(run_id)):
        with pytest.raises(RunNotFound):
            await call
    assert await state.claim(run_id) is None
