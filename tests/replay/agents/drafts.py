"""Graphs whose models never say the same thing twice. The node does the acts that its input lists, in order."""

import asyncio
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import HumanMessage
from langchain_core.messages.content import create_text_block
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import RetryPolicy, interrupt
from probe import gate, note
from pydantic import BaseModel, create_model

from stepwell.agents import run_agent
from stepwell.testing import ScriptedChatModel, tool_call


def answer(messages):
    return f"{messages[-1].text} draft {note('paid')}."


model = ScriptedChatModel(answer)
openai = ChatOpenAI(model="gpt-4o-mini", stream_usage=True)


class Verdict(BaseModel):
    word: str


class State(TypedDict, total=False):
    acts: list[str]
    messages: Annotated[list, add_messages]


@tool
def publish(text: str) -> str:
    """Needs approval."""
    note("published", text)
    return "Published."


@tool
def send(text: str) -> str:
    """Is a write."""
    note("sent", text)
    return "Sent."


@tool
def look_up(text: str) -> str:
    """Is a read."""
    return "Found."


@tool
def summarise(text: str) -> str:
    """Calls a model, and is replayed whole."""
    return model.invoke(text).text


def ask_about_a_draft(state):
    note("got", (reply := model.invoke(state["messages"])).model_dump())
    interrupt(reply.text)
    return {"messages": [reply]}


reviewer = StateGraph(MessagesState).add_node(ask_about_a_draft).add_edge(START, "ask_about_a_draft").compile()
unsaved = create_agent(model, checkpointer=False)


@tool
def delegate(text: str) -> str:
    """Hands the text to a sub-agent."""
    return reviewer.invoke({"messages": [("user", text)]})["messages"][-1].text


def joined(chunks):
    first, *others = chunks
    return first + others if others else first


async def astream():
    return joined([chunk async for chunk in openai.astream("Hi")])


async def heard():
    events = [one async for one in RunnableLambda(lambda text: text).pipe(model).astream_events("Hi")]
    return "".join(one["data"]["chunk"].text for one in events if one["event"] == "on_chat_model_stream")


def counted():
    with get_usage_metadata_callback() as callback:
        model.invoke("Hi")
    return callback.usage_metadata


def in_threads():
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(openai.invoke, "abc"))


def structured(schema):
    result = openai.with_structured_output(schema, include_raw=True).invoke("Hi")
    assert type(result["parsed"]) is schema
    return [result["parsed"], result["raw"].id, result["raw"].usage_metadata]


def last_to_start_first():
    """Identical requests, which reach the model in one order at first, and in the other when the node starts again."""
    order, ready, done = [0, 1] if note("batch") == 1 else [1, 0], [], []

    class Waiting(RunnableLambda):
        def invoke(self, input, config=None):
            place = config["metadata"]["place"]
            ready.append(place)
            while len(ready) < 2 or order[len(done)] != place:
                os.sched_yield()
            try:
                return model.invoke(input)
            finally:
                done.append(place)

    return Waiting(str).batch(["Hi", "Hi"], [{"metadata": {"place": place}} for place in (0, 1)])


def cut_off():
    for chunk in ScriptedChatModel(["Half a reply."]).stream("Hi"):
        if chunk.text == "Half ":
            gate("node")


def insist():
    def check(reply):
        if reply.text == "Hi draft 1.":
            raise ValueError("not good enough")
        return reply

    return (model | check).with_retry(wait_exponential_jitter=False).invoke("Hi")


def fail_once(error):
    if note("failed") == 1:
        raise error


CALLS = {
    "invoke": lambda: model.invoke("Hi"),
    "five": lambda: [model.invoke(f"Part {number}") for number in range(5)],
    "identical": lambda: [model.invoke("Hi") for _ in range(3)],
    "openai": lambda: openai.invoke("Hi"),
    "ainvoke": lambda: asyncio.run(openai.ainvoke("Hi")),
    "stream": lambda: joined(openai.stream("Hi")),
    "astream": lambda: asyncio.run(astream()),
    "events": lambda: model.stream_events("Hi", version="v3").output,
    "heard": lambda: asyncio.run(heard()),
    "counted": counted,
    "batch": lambda: model.batch(["a", "b", "c"]),
    "identical_batch": last_to_start_first,
    "abatch": lambda: asyncio.run(model.abatch(["a", "a", "b"])),
    "threads": in_threads,
    "choices": lambda: [one.message for one in openai.generate([[HumanMessage("Hi")]], n=2).generations[0]],
    "structured": lambda: structured(Verdict),
    "local_class": lambda: structured(create_model("Local", word=str)),
    "new_ids": lambda: model.invoke([HumanMessage([create_text_block("Hi")], id=uuid.uuid4().hex)]),
    "unsaved_graph": lambda: unsaved.invoke({"messages": [("user", "Hi")]})["messages"][-1],
    "hidden": lambda: model.invoke("Hi", {"tags": ["nostream"]}),
    "address": lambda: model.invoke("Write to ann@example.com"),
    "changing": lambda: model.invoke(f"At {note('time')}"),
    "warmer": lambda: model.invoke("Hi", temperature=note("warmth") / 10),
    "insist": insist,
    "cut_off": cut_off,
    "huge": lambda: [len(ScriptedChatModel(["x" * 1000]).invoke("Hi").text) for _ in range(2)],
    "long": lambda: [model.invoke(uuid.UUID(int=number).hex * 100).text[-8:] for number in range(5)],
}
ACTS = {
    "ask": lambda text: interrupt(text),
    "ask_plainly": lambda _: interrupt("Go on?"),
    "gate": lambda _: gate("node"),
    "publish": lambda text: publish.invoke({"text": text}),
    "send": lambda text: send.invoke({"text": text}),
    "look_up": lambda text: look_up.invoke({"text": text}),
    "summarise": lambda _: summarise.invoke({"text": "Hi"}),
    "delegate": lambda _: delegate.invoke({"text": "Hi"}),
    "subgraph": lambda _: reviewer.invoke({"messages": [("user", "Hi")]}),
    "child": lambda text: run_agent("child", text),
    "once": lambda _: note("once") == 1 and model.invoke("Once"),
    "stumble": lambda _: fail_once(ConnectionError("try again")),
    "fail": lambda _: fail_once(ValueError("give up")),
}


def plain(value: Any):
    if isinstance(value, list):
        return [plain(one) for one in value]
    return {"class": type(value).__name__, **value.model_dump()} if isinstance(value, BaseModel) else value


def write(state):
    got = None
    for act in state["acts"]:
        if act in CALLS:
            note("got", plain(got := CALLS[act]()))
        else:
            ACTS[act](str(getattr(got, "text", "")))
    return {"messages": [got] if getattr(got, "type", "") == "ai" else []}


retries = RetryPolicy(initial_interval=0.01, jitter=False)
graph = StateGraph(State).add_node(write, retry_policy=retries).add_edge(START, "write").compile()
child = entrypoint()(lambda text: note("child", text))


@task
async def review(text):
    note("got", (reply := await model.ainvoke(text)).model_dump())
    return interrupt(reply.text)


@entrypoint()
async def functional(_):
    note("got", (reply := await model.ainvoke("Hi")).model_dump())
    return await review(reply.text)


clerk = create_agent(ScriptedChatModel([tool_call("look_up", text="a"), "Done."]), [look_up])
