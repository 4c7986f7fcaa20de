"""A recording's exchanges, and the search for the one that answers a call."""

import json
import threading
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from stepwell._wire import blobs
from stepwell.errors import InvalidArgument
from stepwell.v1 import recording_pb2 as pb
from stepwell.v1.journal_pb2 import CallOutcome
from stepwell_scheduler.replay.differences import essence

FORMAT = 1
OUTCOME = b"o"
"""The first byte of a blob that holds a CallOutcome."""
ANYTHING: Any = object()


def parse(data: bytes, name: str) -> pb.Recording:
    try:
        recording = pb.Recording.FromString(data)
    except DecodeError:
        recording = pb.Recording()
    if not (recording.format and recording.checkpoint):
        raise InvalidArgument(f"{name} is not a recording; make one with `stepwell replay RUN --save FILE`")
    if recording.format > FORMAT:
        raise InvalidArgument(f"{name} is in format {recording.format}, and this reads {FORMAT}; upgrade Stepwell")
    return recording


@dataclass(eq=False)
class Track:
    exchange: pb.Exchange
    task: Hashable = None
    """The task that it has been played to, in this replay."""
    visit: Hashable = None


class Tape:
    def __init__(self, recording: pb.Recording) -> None:
        self._nodes = {blob.ref: blob.node for blob in recording.blobs}
        # Only a task's last visit led to what was committed.
        last = {exchange.task: exchange.visit for exchange in recording.exchanges}
        self.tracks = [Track(exchange) for exchange in recording.exchanges if last[exchange.task] == exchange.visit]
        self.tracks.sort(key=lambda track: track.exchange.asked_ns)
        self._lock = threading.Lock()

    def asked(self, track: Track) -> Any:
        ref = track.exchange.asked_ref
        return essence(json.loads(blobs.to_json(ref, self._nodes))) if ref else ANYTHING

    def got(self, track: Track) -> Any:
        """JSON values, or a CallOutcome."""
        payload = blobs.payload_of(self._nodes[track.exchange.got_ref])
        if payload.startswith(OUTCOME):
            return CallOutcome.FromString(payload[1:])
        return json.loads(blobs.to_json(track.exchange.got_ref, self._nodes))

    def unplayed(self, kinds: Iterable[int]) -> list[Track]:
        return [track for track in self.tracks if track.task is None and track.exchange.kind in kinds]

    def play(
        self, wanted: pb.Exchange, asked: Any, task: Hashable, visit: Hashable, *, loosely: bool = False
    ) -> tuple[Track | None, bool]:
        """The track for a call and True; or else the track that was expected in its place, if any, and False.

        Parallel calls come in any order, so a call is found by what it asks. A task that runs again, as after an
        interrupt, gets again what it got before.
        """
        with self._lock:
            free = [one for one in self.tracks if one.task is None or (one.task == task and one.visit != visit)]
            free = [one for one in free if one.exchange.kind == wanted.kind]
            free.sort(key=lambda one: (one.task is None, one.exchange.node != wanted.node))
            # A model may have another name where the replay runs.
            alike = [one for one in free if wanted.kind == pb.EXCHANGE_KIND_MODEL or one.exchange.name == wanted.name]
            found = next((one for one in alike if self.asked(one) in (asked, ANYTHING)), None)
            if found is None and loosely:
                found = next((one for one in alike if one.exchange.node == wanted.node), None)
            if found is None:
                return next(iter(alike or free), None), False
            found.task, found.visit = task, visit
            return found, True
