"""A checkpoint's id sorts after every one that has been read."""

import time

from langgraph.checkpoint.base.id import UUID

from stepwell_scheduler.storage import ids

A_YEAR = 365 * 86_400 * 10**7


def test_ids_follow_the_clock_until_a_later_one_is_read_and_then_follow_that(monkeypatch):
    monkeypatch.setattr(ids, "_highest_time", 0)
    present = UUID(str(ids.new_id(clock_seq=7)))
    ahead = UUID(int=((present.time + A_YEAR) >> 12) << 80 | 0xFFF << 64, version=6)

    for id in (str(ahead), "not an id", str(present)):
        ids.observe_id(id)
    made = [UUID(str(ids.new_id())) for _ in range(3)]

    assert abs(present.time / 1e7 - 12_219_292_800 - time.time()) < 3600
    assert (present.version, present.clock_seq) == (6, 7)
    assert [one.time - ahead.time for one in made] == [1, 2, 3]
    assert sorted(map(str, [ahead, *made])) == list(map(str, [ahead, *made]))
