from langgraph.checkpoint.memory import InMemorySaver

from benchmarks import graphs, workloads
from benchmarks.systems.memory import Library


async def stored_after_ten_turns(agent):
    system = Library()
    system.use([saver := InMemorySaver()])
    for turn in range(1, 11):
        await workloads.timed_run(system, agent, "session", expected_messages=2 * turn)
    return sum(len(value) for (*_, channel, _), (_, value) in saver.blobs.items() if channel == "messages")


async def test_the_delta_variant_holds_the_same_conversation_without_a_copy_in_each_checkpoint():
    assert graphs.long_delta.nodes.keys() == graphs.long.nodes.keys()
    assert await stored_after_ten_turns("long_delta") < await stored_after_ten_turns("long") / 10
