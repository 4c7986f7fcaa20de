from stepwell._wire.names import name_of, node_path, numbers_of, state_name
from stepwell.v1 import run_pb2, tool_pb2


def test_a_state_is_named_with_its_reason_if_it_has_one():
    assert state_name(run_pb2.RUN_STATE_RUNNING, 0) == "RUNNING"
    assert state_name(run_pb2.RUN_STATE_PAUSED, run_pb2.RUN_REASON_OUTCOME_UNKNOWN) == "PAUSED (OUTCOME_UNKNOWN)"


def test_an_unspecified_or_newer_value_has_no_name_and_no_word():
    assert [name_of(tool_pb2.ToolEffect.DESCRIPTOR, number) for number in (0, 1, 99)] == ["", "READ", ""]
    assert numbers_of(tool_pb2.ToolEffect.DESCRIPTOR) == {"read": 1, "idempotent": 2, "write": 3}


def test_a_nodes_path_has_no_task_ids():
    assert node_path(["research:7f3a", "search:09bc"], "tools") == "research/search/tools"
