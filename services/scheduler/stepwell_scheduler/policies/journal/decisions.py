"""The gateway's verdicts on a call, as decisions in the trace."""

from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell_scheduler.calls.tool_call import ToolCall

_VERDICTS = {
    pb.CALL_VERDICT_APPROVAL: ("approval", "{tool} waits for a person's approval"),
    pb.CALL_VERDICT_DENIED: ("access", "{tool} was denied: {message}"),
    pb.CALL_VERDICT_REFUSED: ("limit", "{tool} was not called: {message}"),
    pb.CALL_VERDICT_DIVERGED: (
        "journal",
        "{tool} is held: its node ran again, and asked for it in place of another write",
    ),
}
_APPROVALS = {
    tool_pb2.APPROVAL_STATE_APPROVED: "{who} approved {tool}",
    tool_pb2.APPROVAL_STATE_REJECTED: "{who} rejected {tool}",
    tool_pb2.APPROVAL_STATE_EXPIRED: "nobody decided on {tool} in time",
}
_REFUSALS = {tool_pb2.APPROVAL_STATE_REJECTED: "rejected", tool_pb2.APPROVAL_STATE_EXPIRED: "expired"}


def note_verdict(call: ToolCall, response: pb.BeginCallResponse, request: pb.BeginCallRequest) -> None:
    tool = call.step.name
    if response.verdict in _VERDICTS:
        source, words = _VERDICTS[response.verdict]
        call.decide(source, words.format(tool=tool, message=response.message))
    elif request.HasField("repeated_outcome"):
        call.decide("journal", f"{tool} was not called: it ran with these arguments before the session went back")
    elif response.cached:
        call.decide("journal", f"{tool} was not called: the cache had its result")
    elif response.outcome.WhichOneof("value") in ("settled_result", "settled_error") and not call.decided:
        call.step.verdict = "settled"
        took = "took" if response.outcome.HasField("settled_result") else "did not take"
        call.decide("journal", f"{response.outcome.settled_by or 'a person'} has said that {tool} {took} effect")
    elif response.HasField("settlement"):
        who = response.settlement.settled_by or "a person"
        call.decide("journal", f"{who} has said that {tool} did not take effect, and is to run")


def note_approval(call: ToolCall, approval: tool_pb2.Approval) -> None:
    if words := _APPROVALS.get(approval.state):
        call.decided = approval.state != tool_pb2.APPROVAL_STATE_APPROVED
        call.step.verdict = _REFUSALS.get(approval.state, "")
        message = words.format(who=approval.decided_by or "a person", tool=call.step.name)
        message += ", with edited arguments" * approval.HasField("edited_arguments_json")
        comment = approval.comment and f": {call.run.trace.quote(approval.comment)}"
        call.decide("approval", message + comment)


def note_unknown(call: ToolCall) -> None:
    then = "the run waits for a person" if call.policy.on_unknown == "pause" else "the model is told so"
    call.decide("journal", f"{call.step.name} was cut off, and may or may not have taken effect; {then}")
