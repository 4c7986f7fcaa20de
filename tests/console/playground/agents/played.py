"""Agents to try in the playground: chats, a graph with no messages, and a function."""

import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from probe import agate, note
from pydantic import BaseModel, Field
from tools import dictated

from stepwell.testing import ScriptedChatModel

GATES = {"slowly": "word", "oops": "word", "later": "second"}


class GatedModel(ScriptedChatModel):
    """It waits at a gate before some words, and breaks off at the word "oops"."""

    async def _astream(self, *arguments, **options):
        async for chunk in super()._astream(*arguments, **options):
            if gate := GATES.get(chunk.text.strip()):
                await agate(gate)
            if chunk.text.startswith("oops"):
                raise ConnectionResetError("the line broke")
            yield chunk


@tool
async def hold() -> str:
    """Wait for the test."""
    await agate("hold")
    return "let go"


@tool
async def ask(question: str) -> str:
    """Ask a person."""
    return f"they said {interrupt(question)}"


@tool
async def pay(cents: int) -> str:
    """Move money."""
    note("payments", cents)
    return f"paid {cents}"


chat = create_agent(GatedModel(dictated), [hold, ask, pay])
careful = create_agent(GatedModel(dictated), [hold], middleware=[HumanInTheLoopMiddleware({"hold": True})])
stutter = create_agent(GatedModel(lambda _: "A false start oops" if note("tries") == 1 else "A fresh try later ends."))


class Brief(BaseModel):
    topic: str = Field(description="What the essay is about.")
    rounds: int = 1
    formal: bool = False
    sources: list[str] | None = None


class Essay(TypedDict, total=False):
    topic: str
    rounds: int
    formal: bool
    sources: list[str] | None
    drafts: Annotated[list[str], operator.add]
    verdict: str


class Review(TypedDict, total=False):
    topic: str
    verdict: str


@dataclass
class Style:
    tone: Literal["plain", "warm"] = "plain"
    prompt: str = "A secret prompt."


def write(essay: Essay, runtime: Runtime[Style]):
    if essay["topic"] == "nothing" and note("failures") == 1:
        raise ValueError("there is nothing to say")
    return {"drafts": [f"{(runtime.context or Style()).tone} words on {essay['topic']}"]}


async def check(review: Review):
    await agate("check")
    return {"verdict": "fine"}


def judge(essay: Essay):
    return "refused" if essay["topic"] == "taxes" else "again" if len(essay["drafts"]) < essay["rounds"] else "good"


review = StateGraph(Review).add_sequence([check, ("sign", lambda _: None)]).add_edge(START, "check").compile()
essay = (
    StateGraph(Essay, input_schema=Brief, context_schema=Style)
    .add_sequence([write, ("review", review)])
    .add_node("apologise", lambda _: {"verdict": "sorry"})
    .add_edge(START, "write")
    .add_conditional_edges("review", judge, {"again": "write", "good": END, "refused": "apologise"})
    .compile()
)


class Connected(TypedDict):
    limit: int
    lock: asyncio.Lock


plain = StateGraph(Review, context_schema=Connected).add_node(check).add_edge(START, "check").compile()


@entrypoint()
def shout(text: str) -> str:
    return text.upper()
