import json

import grpc
import pytest
import redis

from stepwell._wire.ids import partition_of_run
from stepwell.v1 import tool_pb2 as pb
from tests.support.probing import results, say
from tests.support.waiting import until


def pending(tools, run_id):
    calls, request = [], pb.ListApprovalsRequest(page_size=1)
    while True:
        page = tools.ListApprovals(request)
        calls += page.calls
        if not page.next_page_token:
            return {json.loads(call.arguments_json).get("order"): call for call in calls if call.run_id == run_id}
        request.page_token = page.next_page_token


def decide(tools, call, approve=True, **fields):
    return tools.DecideApproval(
        pb.DecideApprovalRequest(run_id=call.run_id, call_id=call.id, approve=approve, **fields)
    ).call


def paused(chat, *orders, tool="pay"):
    run = chat.submit("agent", say([[tool, {"order": order}] for order in orders], "Done."))
    assert run.wait(30).reason == "APPROVAL"
    return run


def test_each_decision_binds_to_its_own_call(chat, tools):
    run = paused(chat, 1, "2", 3)
    calls = pending(tools, run.id)
    assert (sorted(calls), calls[1].approval.session_id, chat.notes("payments")) == ([1, 2, 3], chat.id, [])
    decide(tools, calls[2], comment="fine", user_id="ann")
    decide(tools, calls[1], approve=False, comment="too old")
    assert run.get().state == "PAUSED"
    decide(tools, calls[3], arguments_json='{"order": 3, "cents": "50"}')
    rejected, *paid = results(chat.finish(run))
    assert ("too old" in rejected, paid, pending(tools, run.id)) == (True, ["paid 100 for 2", "paid 50 for 3"], {})
    recorded = {call.id: call.approval for call in tools.ListToolCalls(pb.ListToolCallsRequest(run_id=run.id)).calls}
    assert (recorded[calls[2].id].decided_by, recorded[calls[2].id].comment) == ("ann", "fine")
    assert {"order": 3, "cents": 50} in [step.input for step in run.trace().steps]


def test_a_call_is_decided_once(chat, tools):
    run = paused(chat, 1)
    (call,) = pending(tools, run.id).values()
    with pytest.raises(grpc.RpcError, match="order: "):
        decide(tools, call, arguments_json='{"order": "one"}')
    assert decide(tools, call).approval == decide(tools, call).approval
    with pytest.raises(grpc.RpcError, match="approved already"):
        decide(tools, call, approve=False)
    chat.finish(run)
    assert chat.notes("payments") == [[1, 100]]


def test_a_resume_does_not_get_round_an_approval(chat):
    run = paused(chat, 1)
    run.resume()
    assert (run.wait(30).reason, chat.notes("payments")) == ("APPROVAL", [])


def test_an_approval_expires(chat):
    run = chat.submit("agent", say([["pay_soon", {"order": 1}]], "Done."))
    until(lambda: run.get().state == "SUCCEEDED")
    assert (results(run.get()), chat.notes("payments")) == (["Not run: nobody approved this call in time."], [])


def test_an_approval_that_comes_too_late_is_refused_before_any_sweep(chat, tools, deployment):
    run = paused(chat, 1)
    (call,) = pending(tools, run.id).values()
    with redis.Redis.from_url(deployment.redis_url) as client:
        client.zadd(f"stepwell:toolgateway:{{{partition_of_run(run.id)}}}:expiries", {f"default:{run.id}:{call.id}": 1})
    with pytest.raises(grpc.RpcError, match="expired already"):
        decide(tools, call)
    until(lambda: run.get().state == "SUCCEEDED")
    assert chat.notes("payments") == []


def test_a_cancel_voids_its_approvals(chat, tools):
    run = paused(chat, 1)
    (call,) = pending(tools, run.id).values()
    assert results(chat.run("agent", say("Hello."), if_busy="interrupt"))[0].startswith("Not run")
    with pytest.raises(grpc.RpcError, match="void already"):
        decide(tools, call)
    assert pending(tools, run.id) == {}


def test_a_hosted_tool_needs_the_same_approval_in_a_run_and_outside_one(chat, tools):
    run = chat.submit("agent", say([["transfer", {"cents": 5}]], "Done."))
    run.wait(30)
    decide(tools, pending(tools, run.id)[None])
    assert results(chat.finish(run)) == ["moved 5"]
    request = pb.CallToolRequest(tool="transfer", arguments_json='{"cents": "6"}', request_id="r", user_id=chat.id)
    waiting = tools.CallTool(request)
    assert (waiting.call.state, len(chat.notes("transfers"))) == (pb.TOOL_CALL_STATE_AWAITING_APPROVAL, 1)
    decide(tools, pending(tools, waiting.call.run_id)[None], arguments_json='{"cents": 7}')
    assert [tools.CallTool(request).text for _ in range(2)] == ["moved 7"] * 2
    assert len(chat.notes("transfers")) == 2


def test_a_node_that_rewords_its_call_gets_the_one_that_was_approved(chat):
    run = chat.submit("rewording", {})
    run.wait(30)
    run.approve(run.calls()[0].id)
    chat.finish(run)
    assert (chat.notes("payments"), len(chat.notes("passes"))) == ([[1, 100]], 2)


def test_a_retry_keeps_an_edited_approval(chat):
    run = chat.submit("agent", say([["edited", {"fail_times": 9}]], "Done."))
    run.wait(30)
    run.approve(run.calls()[0].id, arguments={"fail_times": 1})
    assert (results(chat.finish(run)), len(run.calls())) == (["worked"], 1)


def test_a_fallback_gets_the_edited_arguments(chat, tools):
    request = pb.CallToolRequest(tool="unsteady", arguments_json='{"fail_times": 9}', request_id="r", user_id=chat.id)
    decide(tools, tools.CallTool(request).call, arguments_json='{"fail_times": 1}')
    assert ([tools.CallTool(request).text for _ in range(2)], len(chat.notes("tries"))) == (["worked"] * 2, 2)
