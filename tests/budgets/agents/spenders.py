"""Graphs that spend what their input tells them to."""

import asyncio
import contextlib
from typing import Any, TypedDict

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from probe import agate, is_held, note

from stepwell.testing import ScriptedChatModel

# With its cap, a call reserves 200 tokens: 100 of request and 100 of reply.
PROMPT, CAP = "x" * 388, {"max_tokens": 100}


class Gated(ScriptedChatModel):
    async def _astream(self, *args, **options):
        await agate("model")
        async for chunk in super()._astream(*args, **options):
            yield chunk


def model(reply=100, name="scripted"):
    usage = {"input_tokens": 100, "output_tokens": reply, "total_tokens": 100 + reply}
    return Gated(lambda _: AIMessage("done", usage_metadata=usage), model_name=name)


class Order(TypedDict, total=False):
    calls: int
    width: int
    model: dict[str, Any]
    made: int


async def spend(order):
    chosen = model(**order.get("model", {}))
    await asyncio.gather(*(chosen.ainvoke(PROMPT, **CAP) for _ in range(order.get("width", 1))))
    return {"made": order.get("made", 0) + 1}


async def pace(order):
    was_held = is_held("between")
    await agate("between")
    if was_held:
        # Only a quicker superstep can get ahead of a new budget.
        await asyncio.sleep(0.5)
    return {}


def go_on(order):
    return "pace" if order["made"] < order.get("calls", 1) else "finish"


spender = StateGraph(Order).add_node(spend).add_node(pace).add_node("finish", lambda order: {"made": 0})
spender.add_edge(START, "spend").add_edge("pace", "spend").add_conditional_edges("spend", go_on)


def insist(order):
    for _ in range(5):
        with contextlib.suppress(BaseException):
            model().invoke(PROMPT, **CAP)
    return {"made": 5}


catching = StateGraph(Order).add_node(insist).add_edge(START, "insist")


@tool
async def pay(order: int) -> str:
    """Take a payment."""
    await agate("pay")
    return f"paid {order}"


@tool
async def research(topic: str) -> str:
    """Ask a model, after the neighbours have begun."""
    await agate("research")
    return (await model().ainvoke(PROMPT, max_tokens=5000)).text


shop = create_agent(ChatOpenAI(model="gpt-4o", max_tokens=50), [pay, research])


class Question(TypedDict, total=False):
    provider: str
    url: str
    turns: list[str]
    tools: int


def schema(number):
    fields = {f"field_{index}": {"type": "string", "description": "What the customer has said."} for index in range(5)}
    return {"name": f"tool_{number}", "description": "Look an order up.", "parameters": {"properties": fields}}


async def ask(question):
    kind, name = (ChatAnthropic, "claude-sonnet-4-5") if question["provider"] == "anthropic" else (ChatOpenAI, "gpt-4o")
    chosen = kind(model=name, base_url=question["url"], api_key="unused", max_tokens=10, max_retries=0)
    tools = [schema(number) for number in range(question.get("tools", 0))]
    await (chosen.bind_tools(tools) if tools else chosen).ainvoke(question["turns"])
    return {}


asker = StateGraph(Question).add_node(ask).add_edge(START, "ask")


class Stalling(ScriptedChatModel):
    """Streams 100 tokens, and never ends."""

    async def _astream(self, *args, **options):
        async for chunk in super()._astream(*args, **options):
            if not chunk.text:
                continue
            chunk.message.usage_metadata = None
            yield chunk
        note("streamed")
        await asyncio.Event().wait()


async def stall(order):
    async for _ in Stalling(["abc " * 100]).astream(PROMPT, **CAP):
        if order.get("made"):
            break
    return {}


slow = StateGraph(Order).add_node(stall).add_edge(START, "stall")
