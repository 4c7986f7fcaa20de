"""Graphs whose models never say the same thing twice. The node does the acts that its input lists, in order."""

import asyncio
import contextlib
import functools
import operator
import secrets
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import HumanMessage
from langchain_core.messages.content import create_text_block
from langchain_core.runnables import RunnableLambda, RunnableParallel
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.config import get_config
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import RetryPolicy, Send, interrupt
from openai import InternalServerError, OpenAI
from probe import SESSION, gate, note
from pydantic import BaseModel, create_model

from stepwell.agents import run_agent
from stepwell.testing import ScriptedChatModel, tool_call

_counting = threading.Lock()


def answer(messages):
    with _counting:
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
    gate("write")
    return "Sent."


@tool
def look_up(text: str) -> str:
    """Is a read."""
    return "Found."


@tool
def summarise(text: str) -> str:
    """Calls a model, and is replayed whole."""
    return model.invoke(text).text


@tool
def pass_on(text: str) -> str:
    """Calls a tool that calls a model."""
    return summarise.invoke({"text": text})


@tool
def object_to(text: str) -> str:
    """Calls a model, and fails."""
    raise ValueError(model.invoke(text).text)


def be_objected_to(_):
    with contextlib.suppress(ValueError):
        object_to.invoke({"text": "Hi"})


def draft_once_and_ask(state):
    ACTS["once"]("")
    interrupt("Go on?")


forgetful = StateGraph(MessagesState).add_node(draft_once_and_ask).add_edge(START, "draft_once_and_ask").compile()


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


def draft_and_fail(state):
    raise ValueError(model.invoke(state["messages"]).text)


failing = StateGraph(MessagesState).add_node(draft_and_fail).add_edge(START, "draft_and_fail").compile()


@tool
def salvage(text: str) -> str:
    """Ends with its subgraph's node unfinished."""
    try:
        return failing.invoke({"messages": [("user", text)]})
    except ValueError as error:
        return str(error)


def joined(chunks):
    return functools.reduce(operator.add, chunks)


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


def racing(model=model):
    """Identical requests, which reach the model in one order at first, and in the other when the node starts again."""
    first, done = note("race") % 2, threading.Event()

    def race(text, config):
        assert config["metadata"]["place"] == first or done.wait(60)
        try:
            return model.invoke(text).model_dump()
        finally:
            done.set()

    return RunnableLambda(race)


PLACES = [{"metadata": {"place": place}} for place in (0, 1)]


def branches():
    racer = racing()
    return RunnableParallel(a=racer.with_config(PLACES[0]), b=racer.with_config(PLACES[1]))


async def astream_branches():
    return joined([chunk async for chunk in branches().astream("Hi")])


def on_own_threads():
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(racing(openai).invoke, ["Hi", "Hi"], PLACES))


async def on_own_tasks(call=lambda: model.ainvoke("Hi")):
    first, done = note("race") % 2, asyncio.Event()

    async def race(place):
        if place != first:
            await done.wait()
        try:
            return (await call()).model_dump()
        finally:
            done.set()

    # As an SDK does on its first call, which a replay need not repeat.
    if first:
        await asyncio.create_task(asyncio.sleep(0))
    return await asyncio.gather(race(0), race(1))


async def to_threads():
    racer = racing()
    return await asyncio.gather(*(asyncio.to_thread(racer.invoke, "Hi", place) for place in PLACES))


async def ask_unsaved():
    return (await unsaved.ainvoke({"messages": [("user", "Hi")]}))["messages"][-1]


def on_other_threads():
    """The calls come from one place at first, and from another when the node starts again."""
    with ThreadPoolExecutor(1) as pool:
        return list(pool.map(openai.invoke, "aa") if note("race") % 2 else map(openai.invoke, "aa"))


def fall_back():
    return ChatOpenAI(model="flaky", max_retries=0, api_key="secret-key").with_fallbacks(
        [model], exceptions_to_handle=[InternalServerError]
    )


def fall_back_from_the_sdk():
    try:
        return OpenAI(max_retries=0).chat.completions.create(
            model="flaky", messages=[{"role": "user", "content": "Hi"}]
        )
    except InternalServerError as error:
        return model.invoke(f"After {error.status_code}")


def give_up():
    try:
        return ChatOpenAI(model="flaky", max_retries=0).invoke("Hi").text
    except InternalServerError:
        return "Down."


def stream_tool_calls(chat):
    reply = joined(chat.bind_tools([look_up]).stream("Use a tool"))
    assert len(reply.tool_calls) == 2
    return reply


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
    "identical_batch": lambda: racing().batch(["Hi", "Hi"], PLACES),
    "as_completed": lambda: dict(racing().batch_as_completed(["Hi", "Hi"], PLACES)),
    "branches": lambda: branches().invoke("Hi"),
    "abranches": lambda: asyncio.run(branches().ainvoke("Hi")),
    "streamed_branches": lambda: joined(branches().stream("Hi")),
    "astreamed_branches": lambda: asyncio.run(astream_branches()),
    "own_threads": on_own_threads,
    "own_tasks": lambda: asyncio.run(on_own_tasks()),
    "to_threads": lambda: asyncio.run(to_threads()),
    "own_agents": lambda: asyncio.run(on_own_tasks(ask_unsaved)),
    "other_threads": on_other_threads,
    "tool_calls": lambda: stream_tool_calls(openai),
    "responses": lambda: stream_tool_calls(ChatOpenAI(model="gpt-4o-mini", use_responses_api=True)),
    "anthropic": lambda: stream_tool_calls(ChatAnthropic(model="claude-sonnet-4-5")),
    "odd_text": lambda: ScriptedChatModel(lambda _: f"\x00🙂 {note('paid')}").invoke("\ud800", big=2**70),
    "odd_option": lambda: model.invoke("Hi", odd=object(), some={"a", "b"}),
    "fallback": lambda: fall_back().invoke("Hi"),
    "streamed_fallback": lambda: joined(fall_back().stream("Hi")),
    "sdk_fallback": fall_back_from_the_sdk,
    "give_up": give_up,
    "narrower": lambda: ChatOpenAI(model="gpt-4o-mini", top_p=1 / note("width")).invoke("Hi"),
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
    "letter": lambda: ScriptedChatModel(lambda _: secrets.token_hex(1000)).invoke("Hi"),
}
ACTS = {
    "ask": lambda text: interrupt(text),
    "ask_plainly": lambda _: interrupt("Go on?"),
    "gate": lambda _: gate("node"),
    "publish": lambda text: publish.invoke({"text": text}),
    "send": lambda text: send.invoke({"text": text}),
    "look_up": lambda text: look_up.invoke({"text": text}),
    "summarise": lambda _: summarise.invoke({"text": "Hi"}),
    "pass_on": lambda _: pass_on.invoke({"text": "Hi"}),
    "object_to": be_objected_to,
    "forgetful_subgraph": lambda _: forgetful.invoke({"messages": []}),
    "salvage": lambda _: salvage.invoke({"text": "Hi"}),
    "delegate": lambda _: delegate.invoke({"text": "Hi"}),
    "subgraph": lambda _: reviewer.invoke({"messages": [("user", "Hi")]}),
    "failing_subgraph": lambda _: stumbler.invoke({"messages": []}),
    "failing_task": lambda _: stumble_in_a_task({}).result(),
    "child": lambda _: run_agent("child", get_config()["configurable"]["thread_id"]),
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


@entrypoint()
def child(session):
    SESSION.set(session)
    gate("write")


def draft_and_stumble(state):
    note("got", (reply := model.invoke("Hi")).text)
    fail_once(ConnectionError("try again"))
    return {"messages": [reply]}


stumbler = StateGraph(MessagesState).add_node(draft_and_stumble).add_edge(START, "draft_and_stumble").compile()
stumble_in_a_task = task(draft_and_stumble)


@task
async def review(text):
    note("got", (reply := await model.ainvoke(text)).model_dump())
    return interrupt(reply.text)


@entrypoint()
async def functional(_):
    note("got", (reply := await model.ainvoke("Hi")).model_dump())
    return await review(reply.text)


@entrypoint(retry_policy=retries)
async def best_of_two(stumbles):
    drafts = await on_own_tasks()
    if stumbles:
        fail_once(ConnectionError("try again"))
    note("got", drafts)
    return interrupt("Go on?")


def review_one(state):
    reply = model.invoke("Hi")
    return {"messages": [("ai", f"{reply.text} {interrupt(reply.text)}")]}


fan_out = (
    StateGraph(MessagesState)
    .add_node(review_one)
    .add_conditional_edges(START, lambda state: [Send("review_one", state)] * 3)
    .compile()
)
clerk = create_agent(ScriptedChatModel([tool_call("look_up", text="a"), "Done."]), [look_up])
