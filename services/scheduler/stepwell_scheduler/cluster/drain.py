"""A scheduler's graceful stop."""

import asyncio
import time

from stepwell_scheduler.cluster.admission import Admission
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.cluster.watchdog import Watchdog
from stepwell_scheduler.runs.held_runs import HeldRuns

_HAND_BACK_SECONDS = 1.5
"""The end of the grace period, which is kept for releasing the runs that are cut off."""


async def drain(grace: float, membership: Membership, admission: Admission, held: HeldRuns, watchdog: Watchdog) -> None:
    """Hand each run back at its next checkpoint, with no attempt counted. Near the end, hand back the rest at once."""
    end = time.monotonic() + grace
    cut_off = end - min(_HAND_BACK_SECONDS, grace / 2)
    membership.is_restarting = watchdog.has_fired
    membership.me.draining = True
    membership.beat_now()
    # A claim that was in flight can add a run at any time.
    while (len(held) or admission.is_claiming) and time.monotonic() < end:
        for execution in held.all():
            execution.hand_back(now=watchdog.has_fired or time.monotonic() >= cut_off)
        await asyncio.sleep(0.02)
    await membership.leave()
