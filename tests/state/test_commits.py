import pytest

from stepwell.errors import InvalidArgument, LeaseLost
from stepwell.v1.checkpoint_pb2 import Blob
from stepwell.v1.run_pb2 import RUN_ACTIVITY_MODEL, Interrupt, RunError, Usage
from stepwell.v1.run_state_pb2 import Outcome, Question
from stepwell.v1.session_pb2 import Attribute
from tests.state.driver import blob, checkpoint, status, token_event


async def test_a_commit_stores_everything_once_however_often_it_is_sent(state):
    lease, value = await state.running(), blob(b"value")
    fields = {
        "blobs": [value],
        "checkpoints": [checkpoint("1", value)],
        "events": [token_event("a"), token_event("b")],
        "trace": b"steps",
        "traced_records": 2,
    }

    first = await state.commit(lease, 1, **fields)

    assert await state.commit(lease, 1, **fields) == first
    assert first.first_sequence == 3
    assert first.checkpoint_bytes == (await state.session()).checkpoint_bytes > len(value.node)
    assert await state.log(lease.run_id) == [(1, "QUEUED"), (2, "RUNNING"), (3, "a"), (4, "b")]
    stored = (await state.read(lease.run_id)).run
    assert (stored.checkpoint_id, stored.last_sequence, stored.traced_records) == ("1", 4, 2)
    assert len((await state.feed()).entries) == 1


async def test_a_release_can_be_repeated_after_the_next_run_has_the_session(state):
    lease, second = await state.running(), await state.queued()
    first = await state.release(lease, number=1, events=[token_event("bye")])
    await state.claim(second)

    assert await state.release(lease, number=1, events=[token_event("bye")]) == first
    assert await state.log(lease.run_id, after=2) == [(3, "bye"), (4, "SUCCEEDED")]
    assert await state.status(second) == "RUNNING"


async def test_a_released_lease_can_commit_no_more(state):
    lease = await state.running()
    await state.release(lease, "PAUSED INTERRUPT")

    with pytest.raises(LeaseLost):
        await state.release(lease)
    assert await state.status(lease.run_id) == "PAUSED INTERRUPT"


async def test_a_commit_that_follows_a_lost_one_is_refused(state):
    lease = await state.running()

    with pytest.raises(LeaseLost):
        await state.commit(lease, 2, checkpoints=[checkpoint("2")])
    assert not (await state.list_checkpoints()).checkpoints


async def test_usage_and_activity_stay_until_they_are_replaced(state):
    lease, usage = await state.running(), Usage(steps=2, total_tokens=2**60)
    await state.commit(lease, usage=usage, activity=RUN_ACTIVITY_MODEL)
    await state.commit(lease)

    run = await state.run(lease.run_id)
    assert (run.usage, run.activity) == (usage, RUN_ACTIVITY_MODEL)
    run = (await state.release(lease)).run.run
    assert (run.usage, run.activity) == (usage, 0)


async def test_a_run_points_at_its_last_root_checkpoint_with_a_header(state):
    lease = await state.running()
    parts = [checkpoint("1"), checkpoint("2"), checkpoint("3", namespace="sub"), checkpoint("4", header=b"")]

    assert (await state.release(lease, checkpoints=parts)).run.checkpoint_id == "2"


async def test_an_outcome_is_shown_with_its_run(state):
    paused, failed = await state.running("a"), await state.running("b")
    question = Question(interrupt=Interrupt(id="i", value_json='"sure?"'), task_id="t")
    error = RunError(type="ValueError", message="x" * 5000)
    await state.release(paused, "PAUSED INTERRUPT", Outcome(questions=[question], unknown_call_ids=["c"]))
    await state.release(failed, "FAILED ERROR", Outcome(error=error))

    stored = (await state.read(paused.run_id)).run
    assert (stored.questions, stored.run.interrupts) == ([question], [question.interrupt])
    assert stored.run.unknown_call_ids == ["c"]
    assert (await state.run(failed.run_id)).error == error


async def test_a_run_that_is_handed_back_gets_a_new_ticket_and_counts_no_attempt(state):
    run_id = await state.queued()
    cursors = dict((await state.sweep()).cursors)
    first = await state.claim(run_id, version="v1")
    await state.release(first.lease, "QUEUED", checkpoints=[checkpoint("1")])

    assert [ticket.run.run_id for ticket in (await state.sweep(cursors)).tickets] == [run_id]
    second = await state.claim(run_id, version="v2")
    assert (first.previous_epoch, second.previous_epoch) == (0, first.lease.epoch)
    assert (first.previous_version, second.previous_version, second.run.run.agent_version) == ("", "v1", "v2")
    assert (second.run.run.attempt, second.run.run.segment, second.crashes) == (1, 1, 0)


async def test_a_session_without_checkpoints_has_no_previous_epoch(state):
    await state.release(await state.running())

    assert (await state.claim(await state.queued())).previous_epoch == 0


async def test_a_run_changes_every_attribute_but_the_pinned(state):
    pinned, one, two = Attribute(value_json="7", pinned=True), Attribute(value_json="1"), Attribute(value_json="2")
    await state.set_attributes(order=pinned, kept=pinned, stage=one, gone=one)
    claim = await state.claim(await state.queued())
    assert claim.attributes == {"order": pinned, "kept": pinned, "stage": one, "gone": one}

    await state.release(claim.lease, attributes={"order": two, "kept": Attribute(), "stage": two, "gone": Attribute()})
    assert (await state.session()).attributes == {"order": pinned, "kept": pinned, "stage": two}
    await state.commit(await state.open(), attributes={"order": two})
    assert (await state.set_attributes(kept=Attribute())).attributes == {"order": two, "stage": two}


async def test_more_events_than_lua_can_unpack_are_read_back_in_pages(state):
    lease = await state.running()
    await state.commit(lease, events=[token_event(str(number)) for number in range(3, 9003)])

    log = [(2, "2")]
    while page := await state.log(lease.run_id, after=log[-1][0]):
        assert len(page) < 1000
        log += page
    assert log == [(number, str(number)) for number in range(2, 9003)]


async def test_a_page_of_large_events_ends_early(state):
    lease = await state.running()
    await state.commit(lease, events=[token_event("x" * 2**21)] * 3)

    assert [sequence for sequence, _ in await state.log(lease.run_id)] == [1, 2, 3]


async def test_only_a_final_runs_events_expire(start):
    state = await start(retention={"events": "10m"})
    done, paused = await state.running("a"), await state.running("b")
    await state.release(done)
    await state.release(paused, "PAUSED REQUESTED")

    [done_log], [paused_log] = (state.redis.keys(f"*:events:*{lease.run_id}") for lease in (done, paused))
    assert 0 < state.redis.ttl(done_log) <= 600
    assert state.redis.ttl(paused_log) == -1
    state.redis.delete(done_log)
    read = await state.read(done.run_id, after_sequence=0)
    assert (status(read.run.run), read.run.last_sequence, read.events) == ("SUCCEEDED", 3, [])


async def test_a_malformed_commit_writes_nothing(state):
    lease = await state.running()
    good = {"number": 1, "events": [token_event("a")]}

    for bad in ({"blobs": [Blob(ref=b"short")]}, {"checkpoints": [checkpoint("a\0b")]}, {"number": 0}):
        with pytest.raises(InvalidArgument):
            await state.commit(lease, **good | bad)
    with pytest.raises(InvalidArgument):
        await state.release(lease, "RUNNING", **good)
    assert await state.log(lease.run_id) == [(1, "QUEUED"), (2, "RUNNING")]
