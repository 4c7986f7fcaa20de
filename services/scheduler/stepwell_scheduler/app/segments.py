"""What LangGraph calls a run is one segment of a Stepwell run. The first has the run's id, and a later one `ID.N`."""

import json
import re
from datetime import UTC
from typing import Any, NamedTuple
from urllib.parse import quote

from stepwell._wire.ids import parse_run_id
from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import ReadRunResponse

_STATUSES = {
    run_pb2.RUN_STATE_QUEUED: "pending",
    run_pb2.RUN_STATE_RUNNING: "running",
    run_pb2.RUN_STATE_PAUSED: "interrupted",
    run_pb2.RUN_STATE_SUCCEEDED: "success",
    run_pb2.RUN_STATE_FAILED: "error",
    run_pb2.RUN_STATE_CANCELLED: "interrupted",
}


class Segment(NamedTuple):
    session_id: str
    run_id: str
    number: int
    after: int = 0
    """An event's sequence that is known to come before all of the segment's."""

    @property
    def id(self) -> str:
        return self.run_id if self.number == 1 else f"{self.run_id}.{self.number}"

    @property
    def path(self) -> str:
        return f"/threads/{quote(self.session_id, safe='')}/runs/{self.id}"


def split_id(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.*)\.([1-9][0-9]{0,8})", text)
    return (parse_run_id(match[1]), int(match[2])) if match else (parse_run_id(text), 1)


def status_of(state: run_pb2.RunState.ValueType, reason: run_pb2.RunReason.ValueType) -> str:
    return "timeout" if reason == run_pb2.RUN_REASON_TIMEOUT else _STATUSES[state]


def labels_of(found: ReadRunResponse, number: int) -> dict[str, Any]:
    """What the request that opened a segment said of it. A segment that something else opened has its forerunner's."""
    latest = max((one for one in found.labels_json if one <= number), default=0)
    return json.loads(found.labels_json[latest]) if latest else {}


def describe(found: ReadRunResponse, number: int) -> dict[str, Any]:
    """Takes a run that was read with its phases and its labels."""
    run, labels, phases = found.run.run, labels_of(found, number), _phases(found, number)
    start, end = (phases[0], phases[-1]) if phases else (found.run.phases[0],) * 2
    return {
        "run_id": Segment(run.session_id, run.id, number).id,
        "thread_id": run.session_id,
        "assistant_id": run.agent,
        "created_at": start.start_time.ToDatetime(UTC),
        "updated_at": end.start_time.ToDatetime(UTC),
        "status": status_of(end.state, end.reason) if phases else "interrupted",
        "metadata": labels.get("metadata", {}),
        "multitask_strategy": labels.get("multitask_strategy", "enqueue"),
    }


def _phases(found: ReadRunResponse, number: int) -> list[Any]:
    """Counted from the end, since state keeps only the latest. A pause or a failure comes between two segments."""
    segment, own, later = found.run.run.segment, [], None
    for phase in reversed(found.run.phases):
        segment -= later == run_pb2.RUN_STATE_QUEUED and phase.state >= run_pb2.RUN_STATE_PAUSED
        if segment == number:
            own.append(phase)
        later = phase.state
    return own[::-1]
