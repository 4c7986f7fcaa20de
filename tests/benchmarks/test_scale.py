"""The measurement of waiting runs holds them inside their model call, and then lets them end."""

import pytest

from benchmarks import scale
from benchmarks.systems import stepwell

pytestmark = pytest.mark.slow


async def test_waiting_runs_are_held_and_then_succeed(monkeypatch):
    monkeypatch.setattr(scale, "_PATIENCE_SECONDS", 30)
    async with stepwell.start(sqlite=True) as system:
        sample = await scale.waiting(system, runs=20, hold_seconds=0)

    assert (sample["runs"], sample["leases_lost"]) == (20, 0)
