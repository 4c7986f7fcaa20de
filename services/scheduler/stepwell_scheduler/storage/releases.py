"""The ways in which a scheduler lets go of a run."""

from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import Outcome, Release


def failure(reason: run_pb2.RunReason.ValueType, error: run_pb2.RunError) -> Release:
    return Release(state=run_pb2.RUN_STATE_FAILED, reason=reason, outcome=Outcome(error=error))


def paused(reason: run_pb2.RunReason.ValueType, outcome: Outcome | None = None) -> Release:
    return Release(state=run_pb2.RUN_STATE_PAUSED, reason=reason, outcome=outcome)


def handed_back() -> Release:
    """State queues the run again, or pauses it if a client has asked for that."""
    return Release(state=run_pb2.RUN_STATE_QUEUED)
