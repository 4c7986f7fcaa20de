"""The checkpointer against a real state service, beside LangGraph's own."""

import copy
import operator
import random
from typing import Annotated, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.capabilities import BASE_CAPABILITIES
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from stepwell._concurrency.tasks import Tasks
from stepwell.v1.checkpoint_pb2 import Lease
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine.tenant_saver import TenantSaver
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage import history, pruning
from stepwell_scheduler.storage.committer import CommitTimer
from stepwell_scheduler.storage.session_cache import IdleSessions, SessionCache
from stepwell_scheduler.storage.values import ValueTree


@pytest.fixture
async def new_saver(serve, connect, standalone_url, request):
    """Each saver starts with nothing in memory, as in a new process."""
    state = await serve("state", redis_url=standalone_url)
    others = [
        await serve(name, redis_url=standalone_url, state_address=state.address) for name in ("toolgateway", "observer")
    ]
    peers, tasks = Peers(*map(connect, (state, *others)), waits_out_outages=False), Tasks()
    bridge = Bridge(1, tasks)
    yield lambda: TenantSaver(request.node.name, peers, CommitTimer(bridge))
    await tasks.close()
    bridge.close()


async def test_it_passes_langgraphs_conformance_suite(new_saver):
    @checkpointer_test(name="stepwell")
    async def saver():
        yield new_saver()

    results = (await validate(saver)).results
    assert {name: result.failures for name, result in results.items() if result.detected and not result.passed} == {}
    assert {name for name, result in results.items() if result.detected} == {one.value for one in BASE_CAPABILITIES}


class State(TypedDict):
    log: Annotated[
        list, DeltaChannel(lambda log, writes: [*log, *(x for w in writes for x in w)], snapshot_frequency=7)
    ]
    plain: Annotated[list, operator.add]


def _graph(saver):
    builder = StateGraph(State).add_node("count", lambda state: {"log": [len(state["log"])], "plain": [1]})
    return builder.add_edge(START, "count").compile(checkpointer=saver)


def _thread(id):
    return {"configurable": {"thread_id": id}}


@pytest.mark.parametrize("turns", [2, 7, 12])
async def test_a_delta_channel_that_is_pruned_and_forked_matches_langgraphs_own_saver(new_saver, turns):
    ours, theirs = _graph(new_saver()), _graph(InMemorySaver())
    for turn in range(turns):
        for graph in (ours, theirs):
            await graph.ainvoke({"log": [f"turn {turn}"]}, _thread("a"), durability="sync")
    await pruning.prune(await new_saver().open("a"), keep=1)
    saver = new_saver()
    source, target = await saver.checkpoints_of("a"), await saver.open("b")
    await history.fork(source, await source.get(""), target)
    expected = await theirs.ainvoke({"log": ["last"]}, _thread("a"))
    for id in "ab":
        await _graph(new_saver()).ainvoke({"log": ["last"]}, _thread(id), durability="sync")
        assert (await _graph(new_saver()).aget_state(_thread(id))).values == expected
    assert len([one async for one in new_saver().alist(_thread("a"))]) <= 15


_leaves = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text() | st.binary() | st.just("x" * 600)
_values = st.recursive(
    _leaves | st.builds(AIMessage, st.text(), id=st.none() | st.just("id")),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.text(max_size=3), inner) | st.builds(Send, st.just("node"), inner)
    ),
)


@given(_values)
def test_any_value_comes_back_from_its_blobs_alone(value):
    writer, reader = ValueTree(), ValueTree()
    ref = writer.encode(value)
    for blob in writer.unsent:
        reader.learn(*blob)
    assert reader.decode(ref) == value


@pytest.mark.parametrize("item", [lambda n: HumanMessage(f"{n}" * 100, id=str(n)), lambda n: {"n": n}, float])
def test_appending_to_a_long_list_stores_little(item):
    values, items = ValueTree(), [item(n) for n in range(5000)]
    values.encode(items)
    values.unsent.clear()
    values.encode([*items, item(5000)])
    assert sum(len(node) for _, node in values.unsent) < 6000


def test_equal_messages_without_ids_come_back_as_separate_objects():
    values = ValueTree()
    first, second = values.decode(values.encode([HumanMessage("hi"), HumanMessage("hi")]))
    assert first is not second


def test_a_conversation_that_is_copied_at_each_step_is_kept_in_memory_once():
    values, conversation, sizes = ValueTree(), [AIMessage("x" * 2000, id=str(number)) for number in range(40)], set()
    for _ in range(10):
        conversation = copy.deepcopy(conversation)
        values.shadows.to_json({"messages": copy.deepcopy(conversation)})
        ref = values.encode(conversation)
        sizes.add(values.size)

    assert (len(sizes), values.decode(ref)) == (1, conversation)


def test_a_large_value_that_was_refused_with_another_is_stored_whole_later():
    values, large = ValueTree(), random.Random(1).randbytes(100_000)
    with pytest.raises(TypeError):
        values.encode_all([large, object()])

    assert [values.decode(values.encode(large)) for _ in range(2)] == [large, large]


def test_the_warm_cache_is_bounded_by_bytes_and_valid_for_one_epoch():
    def big():
        memory = SessionCache()
        memory.values.encode(random.Random(0).randbytes(35_000))
        return memory

    cache, kept = IdleSessions(100_000), {id: big() for id in "abc"}
    for id, memory in kept.items():
        cache.keep(Lease(session_id=id, epoch=5), memory)
    warm = [cache.take(Lease(session_id=id), epoch) is kept[id] for id, epoch in zip("abc", (5, 6, 5), strict=True)]
    assert warm == [False, False, True]
