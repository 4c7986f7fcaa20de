"""The many forms in which people write a graph."""

import contextlib
import operator
import os
import sys
import time
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from deepagents import create_deep_agent
from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel, UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Send, interrupt
from probe import agate, gate, is_held, note
from tools import TOOLS, dictated, gated

from stepwell.testing import ScriptedChatModel


class State(TypedDict, total=False):
    value: Any
    log: Annotated[list, operator.add]


def chain(*nodes, state=State, **options):
    builder = StateGraph(state, **options).add_sequence(nodes)
    return builder.add_edge(START, nodes[0].__name__)


def echo(state):
    return {"log": [state.get("value")]}


uncompiled = chain(echo)
with_saver = chain(echo).compile(checkpointer=InMemorySaver())


def factory(config):
    def configured(state):
        return {"value": [config["configurable"].get("colour"), os.environ["FROM_ENV_FILE"]]}

    return chain(configured)


@contextlib.asynccontextmanager
async def managed():
    yield chain(echo).compile()


@task
def double(number):
    note("doubles", number)
    return 2 * number


@entrypoint()
def functional(numbers, *, previous=None):
    doubled = [future.result() for future in [double(number) for number in numbers]]
    return {"doubled": doubled, "answer": interrupt("go on?"), "first_turn": previous is None}


@dataclass
class Context:
    shop: str


def remember(state, runtime: Runtime[Context]):
    before = runtime.store.get(("shops",), runtime.context.shop)
    runtime.store.put(("shops",), runtime.context.shop, {"value": state["value"]})
    runtime.stream_writer({"progress": 1})
    return {"value": before and before.value}


stored = chain(remember, context_schema=Context)


def ask(state):
    note("asks")
    return {"value": {"got": interrupt("well?")}}


def before(state):
    note("befores")


def call_inner(state):
    return {"value": _inner.invoke({})["value"]}


_inner = chain(before, ask).compile()
nested = chain(call_inner)


async def two_questions(state):
    first = interrupt("first?")
    await agate("between")
    second = interrupt("second?")
    return {"value": [first, second]}


interview = chain(two_questions)


def ask_about(item):
    return {"log": [[item, interrupt(item)]]}


survey = StateGraph(State).add_node(ask_about)
survey.add_conditional_edges(START, lambda state: [Send("ask_about", item) for item in state["value"]])


async def block(state):
    note("blocks")
    time.sleep(state["value"])  # noqa: ASYNC251


def one(state):
    gate("one")
    return {"log": ["one"]}


async def two(state):
    await agate("two")
    if is_held("broken"):
        raise ValueError("the database is down")
    return {"log": ["two"]}


async def three(state):
    await agate("three")
    return {"log": ["three"]}


def leave(state):
    sys.exit(3)


def unstorable(state):
    return {"value": object()}


def poison(state):
    os._exit(1)


blocking, steps, exits, bad_state, poisoned = (
    chain(block),
    chain(one, two, three),
    chain(leave),
    chain(unstorable),
    chain(poison),
)
breakpoint = steps.compile(interrupt_before=["two"])


class Secretive(TypedDict):
    secret: Annotated[str, UntrackedValue]
    value: str


def whisper(state):
    return {"secret": "hunter2", "value": "public"}


untracked = chain(whisper, state=Secretive)

_talker = ScriptedChatModel([" ".join(f"w{number}" for number in range(40))], token_delay=0.002)


async def talk(state):
    reply = None
    async for chunk in _talker.astream(state["messages"]):
        reply = reply + chunk if reply else chunk
        if chunk.text == "w19 ":
            await agate("midway")
    return {"messages": [reply]}


talking = chain(talk, state=MessagesState)


async def every_way(state):
    model, prompt = ScriptedChatModel(["a b c"]), "go"
    texts = [model.invoke(prompt).text, (await model.ainvoke(prompt)).text]
    texts += ["".join(chunk.text for chunk in model.stream(prompt))]
    texts += ["".join([chunk.text async for chunk in model.astream(prompt)])]
    texts += [model.stream_events(prompt, version="v3").output.text]
    texts += [(await (await model.astream_events(prompt, version="v3"))).text]
    unstreamed = ScriptedChatModel(["a b c"], disable_streaming=True)
    texts += ["".join([chunk.text async for chunk in unstreamed.astream(prompt)])]
    texts += [(await model.ainvoke(prompt, {"tags": ["nostream"]})).text]
    return {"value": texts}


entry_points = chain(every_way)


def edit_in_place(state):
    first = state["messages"][0]
    first.content += "!"
    if is_held("broken"):
        raise ValueError("failed after the edit")
    return {"messages": [AIMessage(f"first is {first.content}")]}


editing = chain(edit_in_place, state=MessagesState)


def _extend(log, writes):
    return [*log, *(item for write in writes for item in write)]


class Delta(TypedDict):
    log: Annotated[list, DeltaChannel(_extend, snapshot_frequency=7)]


def count(state):
    return {"log": [len(state["log"])]}


delta = chain(count, state=Delta)


def attribute(state, config):
    attributes = config["configurable"]["session_attributes"]
    seen = dict(attributes)
    attributes.update(state["value"])
    gate("attribute")
    return {"value": seen}


attributed = chain(attribute)
deep = create_deep_agent(ScriptedChatModel(dictated), TOOLS, middleware=[gated])


async def call_tool(state):
    await next(tool for tool in TOOLS if tool.name == state["value"]).ainvoke({})


direct = chain(call_tool)
