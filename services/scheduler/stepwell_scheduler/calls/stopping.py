"""How a link stops its run."""

from typing import NoReturn

from stepwell.v1.run_pb2 import RunError, RunReason
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.context.stop_signal import Stop, Stopped
from stepwell_scheduler.storage.releases import failure


class Refused(Stopped):
    """Raised by a link that has found the run's stop signal set. The stopping policy catches it, and parks the call."""


def refuse(call: Call, stop: Stop) -> NoReturn:
    """Stop the run in this way, and do not make the call."""
    call.run.stop.set(stop)
    raise Refused


def fail(call: Call, reason: RunReason.ValueType, error: RunError) -> NoReturn:
    """Fail the run, and do not make the call."""
    refuse(call, Stop(failure(reason, error)))


def refuse_if_stopped(call: Call) -> None:
    """A link calls this after a wait, since a pause, a cancel or the loss of the lease may have come meanwhile."""
    if call.run.stop.is_set:
        raise Refused
