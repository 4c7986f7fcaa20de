"""An agent that runs elsewhere."""

import json

import grpc
import pytest

from stepwell.v1 import tool_pb2 as pb

pytestmark = pytest.mark.processes("hosted_tools() must find no scheduler in the test's process")


def request(chat, tool, **arguments):
    return pb.CallToolRequest(tool=tool, arguments_json=json.dumps(arguments), user_id=chat.id, request_id="r")


@pytest.mark.parametrize(
    ("tool", "arguments", "told"),
    [("shakey", "{}", "The tools are: shaky"), ("shaky", "{}", "fail_times"), ("shaky", "{", "not valid JSON")],
)
def test_a_mistake_is_an_answer_for_the_model(tools, tool, arguments, told):
    response = tools.CallTool(pb.CallToolRequest(tool=tool, arguments_json=arguments))
    assert (response.is_error, told in response.text) == (True, True)


def test_a_retry_keeps_the_idempotency_key(chat, tools):
    response = tools.CallTool(request(chat, "shaky", fail_times=1))
    assert (response.text, chat.notes("tries")) == ("worked", [response.call.id] * 2)


def test_a_repeat_that_overtakes_its_original_waits_for_it(chat, tools):
    calls = [tools.CallTool.future(request(chat, "stall", seconds=0.3)) for _ in range(3)]
    assert ([call.result().text for call in calls], len(chat.notes("stalls"))) == (["done"] * 3, 1)
    with pytest.raises(grpc.RpcError, match="names another call"):
        tools.CallTool(request(chat, "stall", seconds=0))


def test_a_write_that_timed_out_is_not_repeated_until_it_is_settled(chat, tools):
    first, again = (tools.CallTool(request(chat, "stall", seconds=60)) for _ in range(2))
    assert (first.text[:15], again.text[:15], len(chat.notes("stalls"))) == ("Outcome unknown", "Outcome unknown", 1)
    tools.SettleToolCall(pb.SettleToolCallRequest(run_id=first.call.run_id, call_id=first.call.id, result="it did"))
    assert tools.CallTool(request(chat, "stall", seconds=60)).text == "it did"
