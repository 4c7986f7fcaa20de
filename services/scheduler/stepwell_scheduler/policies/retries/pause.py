"""The wait between two tries."""

import asyncio

from stepwell.v1.run_pb2 import RUN_ACTIVITY_RETRY
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.stopping import refuse_if_stopped
from stepwell_scheduler.concurrency.bridge import Bridge


async def pause(call: Call, bridge: Bridge, seconds: float) -> None:
    with call.run.events.doing(RUN_ACTIVITY_RETRY):
        await bridge.call(asyncio.sleep(seconds))
    refuse_if_stopped(call)
