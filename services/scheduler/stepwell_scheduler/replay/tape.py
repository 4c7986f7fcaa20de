"""A recording's exchanges, and the search for the one that answers a call."""

import json
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from stepwell._wire import blobs
from stepwell.errors import InvalidArgument
from stepwell.v1 import recording_pb2 as pb
from stepwell.v1.journal_pb2 import CallOutcome
from stepwell_scheduler.policies.tracing.exchanges import OUTCOME, RECORDING_FORMAT
from stepwell_scheduler.replay.differences import essence

ANYTHING: Any = object()


def parse(data: bytes, name: str) -> pb.Recording:
    try:
        recording = pb.Recording.FromString(data)
    except DecodeError:
        recording = pb.Recording()
    if not (recording.format and recording.checkpoint):
        raise InvalidArgument(f"{name} is not a recording; make one with `stepwell replay RUN --save FILE`")
    if recording.format > RECORDING_FORMAT:
        raise InvalidArgument(
            f"{name} is in format {recording.format}, and this reads {RECORDING_FORMAT}; upgrade Stepwell"
        )
    return recording


@dataclass(eq=False)
class Track:
    """One recorded exchange, and whom it has been played to."""

    exchange: pb.Exchange
    task: Hashable = None
    """The task that it has been played to, in this replay."""
    visit: Hashable = None


class Tape:
    """Finds the recorded exchange that answers a call. Thread-safe."""

    def __init__(self, recording: pb.Recording) -> None:
        self.run = recording.run
        self._nodes = {blob.ref: blob.node for blob in recording.blobs}
        # Only a task's last visit led to what was committed.
        last = {exchange.task: exchange.visit for exchange in recording.exchanges}
        self.tracks = [Track(exchange) for exchange in recording.exchanges if last[exchange.task] == exchange.visit]
        self.tracks.sort(key=lambda track: track.exchange.asked_ns)
        self._lock = threading.Lock()
        self._leaves: dict[bytes, Any] = {}
        self._by_callee: dict[Hashable, list[Track]] = defaultdict(list)
        self._by_request: dict[Hashable, list[Track]] = defaultdict(list)
        for track in self.tracks:
            self._by_callee[callee := _callee(track.exchange)].append(track)
            self._by_request[callee, _outline(self.asked(track))].append(track)

    def asked(self, track: Track) -> Any:
        return self._read(ref) if (ref := track.exchange.asked_ref) else ANYTHING

    def got(self, track: Track) -> Any:
        """Give JSON values, or a CallOutcome."""
        payload = blobs.whole_payload(self._nodes[track.exchange.got_ref], self._nodes)
        if payload.startswith(OUTCOME):
            return CallOutcome.FromString(payload[1:])
        return json.loads(blobs.to_json(track.exchange.got_ref, self._nodes))

    def unplayed(self, kinds: Iterable[int]) -> list[Track]:
        return [track for track in self.tracks if track.task is None and track.exchange.kind in kinds]

    def play(
        self, wanted: pb.Exchange, asked: Any, task: Hashable, visit: Hashable, *, loosely: bool = False
    ) -> tuple[Track | None, bool]:
        """Give the track for a call and True; or else the track that was expected in its place, if any, and False.

        Parallel calls come in any order, so a call is found by what it asks. A task that runs again, as after an
        interrupt, gets again what it got before.
        """

        def is_free(track: Track) -> bool:
            return track.task is None or (track.task == task and track.visit != visit)

        def ranked(tracks: Iterable[Track]) -> list[Track]:
            return sorted(filter(is_free, tracks), key=lambda one: (one.task is None, one.exchange.node != wanted.node))

        def candidates() -> Iterator[Track]:
            for request in (asked, ANYTHING):
                similar = ranked(self._by_request[callee, _outline(request)])
                yield from (one for one in similar if self.asked(one) == request)
            if loosely:
                yield from (one for one in ranked(self._by_callee[callee]) if one.exchange.node == wanted.node)

        callee = _callee(wanted)
        with self._lock:
            if found := next(candidates(), None):
                found.task, found.visit = task, visit
                return found, True
            of_its_kind = (one for one in self.tracks if one.exchange.kind == wanted.kind)
            return next(iter(ranked(self._by_callee[callee]) or ranked(of_its_kind)), None), False

    def _read(self, ref: bytes) -> Any:
        """A message is decoded once, however many requests hold it."""
        if ref not in self._leaves:
            if blobs.payload_of(node := self._nodes[ref]) == blobs.LIST:
                return [self._read(item) for item in blobs.list_items(node, self._nodes)]
            self._leaves[ref] = essence(json.loads(blobs.to_json(ref, self._nodes)))
        return self._leaves[ref]


def _callee(exchange: pb.Exchange) -> Hashable:
    """A model may have another name where the replay runs."""
    return exchange.kind, "" if exchange.kind == pb.EXCHANGE_KIND_MODEL else exchange.name


def _outline(value: Any) -> int:
    """Hash a JSON value. Of a list it takes the length and the end, which is where conversations differ."""
    if isinstance(value, list):
        return hash((len(value), *map(_outline, value[-1:])))
    if isinstance(value, dict):
        return hash(frozenset((key, _outline(item)) for key, item in value.items()))
    return hash(value)
