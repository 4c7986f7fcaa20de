"""What Stepwell relies on in LangGraph's channels, checkpoints and serializer."""

import dataclasses
import operator
import uuid
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from stepwell_scheduler.engine import compat
from stepwell_scheduler.storage import records
from tests.engine.compat.samples import THREAD, Log, graph_of


def stored_channels(saver):
    return {channel for one in saver.list(None) for _, channel, _ in one.pending_writes}


def test_a_checkpoint_shows_its_next_nodes_in_channels_with_known_names():
    builder = StateGraph(Log)
    for name in ("a", "b", "sent", "both"):
        builder.add_node(name, lambda state: None)
    builder.add_edge(START, "a").add_edge("a", "b").add_edge(["a", "b"], "both")
    builder.add_conditional_edges("a", lambda state: Send("sent", {}))
    builder.compile(checkpointer=(saver := InMemorySaver()), interrupt_after=["a"]).invoke({"log": []}, THREAD)

    values = saver.get(THREAD)["channel_values"]

    assert f"{compat.BRANCH_PREFIX}b" in values
    assert [send.node for send in values[compat.TASKS_CHANNEL]] == ["sent"]
    assert [value for name, value in values.items() if name.startswith(compat.JOIN_PREFIX)] == [{"a"}]


def test_a_state_that_is_one_value_has_one_channel():
    builder = graph_of(lambda state: state, state=Annotated[list, operator.add]).builder

    assert list(builder.schemas[builder.input_schema]) == [compat.ROOT_CHANNEL]


def test_pending_writes_of_no_task_are_applied_ahead_of_the_next_input():
    graph = graph_of(lambda state: None, saver := InMemorySaver())
    graph.invoke({"log": ["first"]}, THREAD)

    saver.put_writes(saver.get_tuple(THREAD).config, [("log", ["added"])], compat.NULL_TASK_ID)

    assert graph.invoke({"log": ["second"]}, THREAD) == {"log": ["first", "added", "second"]}


def test_stored_writes_have_the_channel_names_that_langgraph_uses():
    @task
    def work():
        return 1

    @entrypoint(checkpointer=(saver := InMemorySaver()))
    def flow(_):
        work().result()
        interrupt("One?")
        interrupt("Two?")
        raise ValueError

    flow.invoke(0, THREAD)
    flow.invoke(Command(resume=1), THREAD)
    with pytest.raises(ValueError):
        flow.invoke(Command(resume=2), THREAD)

    assert stored_channels(saver) >= {records.ERROR, records.INTERRUPT, records.RESUME, records.RETURN}


def test_a_delta_channel_stores_its_whole_value_as_a_snapshot_among_the_checkpoints_values():
    class State(TypedDict):
        log: Annotated[list, DeltaChannel(lambda log, writes: sum(writes, log), snapshot_frequency=1)]

    graph_of(lambda state: {"log": [2]}, saver := InMemorySaver(), State).invoke({"log": [1]}, THREAD)

    stored = saver.get(THREAD)["channel_values"]["log"]
    assert (type(stored), tuple(stored)) == (compat.DeltaSnapshot, ([1, 2],))


def test_every_checkpoints_id_comes_from_one_function(restored):
    made = []
    for hook in compat.MAKE_CHECKPOINT_ID:
        restored(hook).wrap(lambda original: lambda **options: made.append(original(**options)) or made[-1])
    graph = graph_of(lambda state: None, saver := InMemorySaver())

    graph.invoke({"log": []}, THREAD)
    graph.update_state(THREAD, {"log": [1]})

    ids = [uuid.UUID(one.checkpoint["id"]) for one in saver.list(THREAD)]
    assert len(ids) == 4
    assert set(ids) <= set(made)


@pytest.mark.parametrize("update", [{compat.OVERWRITE_KEY: [2]}, {"type": compat.OVERWRITE_KEY, "value": [2]}])
def test_json_can_pass_by_a_reducer_in_two_spellings(update):
    assert graph_of(lambda state: {"log": update}).invoke({"log": [1]}) == {"log": [2]}


def test_the_serializer_falls_back_for_an_object_that_it_cannot_rebuild(monkeypatch):
    serde, seen, hook = JsonPlusSerializer(), [], compat.FALL_BACK_ON_STORED_VALUES
    monkeypatch.setattr(*hook, lambda stored, error: seen.append((*stored, type(error))))

    serde.loads_typed(serde.dumps_typed(dataclasses.make_dataclass("Gone", ["id"])(7)))

    assert [one[1:] for one in seen] == [("Gone", {"id": 7}, AttributeError)]
