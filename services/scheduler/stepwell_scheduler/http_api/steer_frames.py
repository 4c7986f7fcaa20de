"""The frames of a steer: those of the run under way, and then of whichever run answers it."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from stepwell.errors import RunNotFound
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef, StoredRun
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.segments import Segment, find_segment
from stepwell_scheduler.http_api.frames import START, Frame, Frames, Place


class SteerFrames:
    """Goes on to the next run where one ends without taking the steer. That run's places count on from the last's."""

    def __init__(
        self, client: ClientCall, steer_id: str, first: Frames, frames_of: Callable[[Segment], Awaitable[Frames]]
    ) -> None:
        self.ended = False
        self.result: Any = None
        self._client = client
        self._steer_id = steer_id
        self._frames = first
        self._frames_of = frames_of

    @property
    def segment(self) -> Segment:
        return self._frames.segment

    async def after(self, last: Place | None) -> AsyncGenerator[Frame, None]:
        offset, own_last = 0, last
        while True:
            ends = []
            async with contextlib.aclosing(self._frames.after(own_last)) as frames:
                async for frame in frames:
                    moved = frame._replace(place=(frame.place[0] + offset, *frame.place[1:]))
                    # The SDKs stop reading at these.
                    if frame.event in ("end", "error"):
                        ends.append(moved)
                    else:
                        yield moved
            if (later := await self._later_segment()) is None:
                break
            offset += self._frames.sequence + 1
            own_last = (last[0] - offset, last[1], last[2]) if last and last[0] >= offset else START
            self._frames = await self._frames_of(later)
        self.ended, self.result = True, self._frames.result
        for frame in ends:
            yield frame

    async def _later_segment(self) -> Segment | None:
        segment = self.segment
        with contextlib.suppress(RunNotFound):
            next_id = (await self._read(segment.run_id)).run.next_run_id
            if next_id and (await self._read(self._steer_id)).steered_run_id != segment.run_id:
                return (await find_segment(self._client, next_id, segment.session_id))[0]
        return None

    async def _read(self, run_id: str) -> StoredRun:
        """A steer that was taken counts as deleted, and so does a run that was rolled back."""
        request = ReadRunRequest(run=RunRef(tenant=self._client.caller.tenant, run_id=run_id), with_deleted=True)
        return (await self._client.api.peers.runs.ReadRun(request)).run
