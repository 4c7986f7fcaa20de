import asyncio

import pytest

from stepwell.errors import InvalidArgument, LeaseLost

CUT_OFF = {"read": "RUN", "idempotent": "RUN", "write": "UNKNOWN", "unspecified": "UNKNOWN"}


async def test_a_finished_call_is_replayed_whatever_its_effect(caller):
    for effect in CUT_OFF:
        assert await caller.begin(effect, effect) == "RUN"
        await caller.finish(effect, result=b"\x00\xff" + effect.encode())
    successor = await caller.successor()

    for effect in CUT_OFF:
        assert await successor.begin(effect, effect) == "REPLAY"
        assert successor.outcome.result == b"\x00\xff" + effect.encode()


@pytest.mark.parametrize("by", ["a crash", "a timeout"])
async def test_only_a_write_is_not_run_again_once_it_is_cut_off(caller, by):
    for effect in CUT_OFF:
        await caller.begin(effect, effect)
        if by == "a timeout":
            await caller.finish(effect, "UNKNOWN")
    if by == "a crash":
        caller = await caller.successor()

    assert {effect: await caller.begin(effect, effect) for effect in CUT_OFF} == CUT_OFF


@pytest.mark.parametrize(
    ("stored", "void"), [(None, ""), ("", "ab"), ("1f0a", "ab"), ("1f0b", "b"), ("1f0c", ""), ("1f0d", "")]
)
async def test_an_intent_is_void_only_if_its_checkpoint_was_never_stored(caller, stored, void):
    for call, checkpoint in {"a": "1f0b", "b": "1f0c", "c": ""}.items():
        assert await caller.begin(call, task=call, unstored_checkpoint_id=checkpoint) == "RUN"
    successor = await caller.successor(stored_checkpoint_id=stored)

    assert await successor.states() == {call: "SUSPENDED" if call in void else "UNKNOWN" for call in "abc"}


async def test_nobody_is_asked_about_a_call_whose_checkpoint_is_not_stored(caller):
    assert await caller.begin(needs_approval=True, unstored_checkpoint_id="1f0b") == "WAIT"
    assert await caller.states() == {}


async def test_a_suspended_call_is_entered_again(caller):
    await caller.begin()
    await caller.finish(state="SUSPENDED")

    assert await (await caller.successor()).begin() == "RUN"


async def test_a_call_that_began_as_a_write_stays_one_under_a_new_policy(caller):
    await caller.begin(effect="write")

    assert await (await caller.successor()).begin(effect="read") == "UNKNOWN"


async def test_a_failure_is_replayed_until_the_caller_has_seen_it(caller):
    await caller.begin()
    await caller.finish(state="FAILED", exception=b"declined")
    successor = await caller.successor()

    assert await successor.begin() == "REPLAY"
    assert successor.outcome.exception == b"declined"
    assert await successor.begin(failures_seen=1) == "RUN"
    await successor.finish(result=b"paid")
    assert await successor.begin(failures_seen=1) == "REPLAY"
    assert successor.outcome.result == b"paid"


async def test_each_retry_of_the_run_forgets_a_failure_once_and_never_a_success(caller):
    for call, state in (("bad", "FAILED"), ("good", "FINISHED")):
        await caller.begin(call)
        await caller.finish(call, state)

    assert await caller.begin("good", retries=1) == "REPLAY"
    assert await caller.begin("bad", retries=1) == "RUN"
    await caller.finish("bad", "FAILED")
    assert await caller.begin("bad", retries=1) == "REPLAY"
    assert await caller.begin("bad", retries=2) == "RUN"


async def test_repeating_a_request_repeats_its_verdict(caller):
    assert [await caller.begin(token="once") for _ in range(2)] == ["RUN", "RUN"]
    assert await caller.states() == {"a": "RUNNING"}


async def test_one_of_many_simultaneous_tries_of_a_write_runs(caller):
    verdicts = await asyncio.gather(*(caller.begin() for _ in range(20)))

    assert sorted(verdicts) == ["RUN"] + 19 * ["UNKNOWN"]


async def test_a_replaced_scheduler_can_begin_nothing(caller):
    await caller.begin("before")
    successor = await caller.successor()

    with pytest.raises(LeaseLost):
        await caller.begin("after")
    assert await successor.states() == {"before": "UNKNOWN"}


async def test_a_call_from_a_later_epoch_raises_the_fence_by_itself(caller):
    caller.lease.epoch = 1_900_000_000_000_001
    await caller.begin("later")
    caller.lease.epoch -= 1

    with pytest.raises(LeaseLost):
        await caller.begin("earlier")


async def test_the_fence_never_falls(caller):
    second = await caller.successor()
    await second.successor()
    await caller.successor()

    with pytest.raises(LeaseLost):
        await second.begin()


async def test_a_late_report_settles_an_unknown_outcome(caller):
    await caller.begin()
    successor = await caller.successor()
    assert await successor.begin() == "UNKNOWN"
    await caller.finish(result=b"late")

    assert await successor.begin() == "REPLAY"
    assert successor.outcome.result == b"late"


async def test_a_report_counts_only_for_the_latest_try_and_only_once(caller):
    await caller.begin(effect="read")
    successor = await caller.successor()
    await successor.begin(effect="read")
    await caller.finish(result=b"stale")
    assert await caller.states() == {"a": "RUNNING"}

    await successor.finish(result=b"fresh")
    await successor.finish(state="UNKNOWN")
    assert [entry.outcome.result for entry in await caller.entries(call_ids=["a"])] == [b"fresh"]


async def test_a_different_write_on_a_second_visit_is_held_only_if_asked(caller):
    await caller.begin("first")
    await caller.finish("first")
    successor = await caller.successor()

    assert await successor.begin("other") == "DIVERGED"
    assert await successor.states() == {"first": "FINISHED"}
    assert await successor.begin("other", hold=True) == "DIVERGED"
    assert await successor.states() == {"first": "FINISHED", "other": "HELD"}
    assert await (await successor.successor()).begin("other") == "DIVERGED"


async def test_a_new_write_runs_once_the_earlier_ones_were_asked_for_again(caller):
    for call in ("first", "second"):
        await caller.begin(call)
        await caller.finish(call)
    successor = await caller.successor()

    verdicts = [await successor.begin(call) for call in ("first", "third", "second", "third")]
    assert verdicts == ["REPLAY", "DIVERGED", "REPLAY", "RUN"]


async def test_reads_failed_writes_and_other_tasks_are_no_divergence(caller):
    await caller.begin("read", "read", task="one")
    await caller.begin("failed", task="one")
    await caller.finish("failed", "FAILED")
    await caller.begin("write", task="two")
    successor = await caller.successor()

    assert await successor.begin("new write", task="one") == "RUN"
    assert await successor.begin("new read", "read", task="two") == "RUN"


async def test_malformed_requests_are_refused(caller):
    with pytest.raises(InvalidArgument, match=r"call\.id is empty"):
        await caller.begin("")
    await caller.begin()
    with pytest.raises(InvalidArgument, match="a call is reported as"):
        await caller.finish(state="HELD")
