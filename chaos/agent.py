"""The agent that the schedulers run. Its model follows the plan in the user's message."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import ToolCallRequest, wrap_tool_call
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.config import get_config
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import RetryPolicy, interrupt

from chaos.commit_probe import is_stored
from chaos.ledger import FOLDER_VARIABLE, Ledger
from chaos.plans import CALL_TOKENS, DRAFT, Plan, draft_of, result_of
from stepwell._wire.segment_ids import segment_id
from stepwell.agents import arun_agent
from stepwell.testing import ScriptedChatModel, tool_call
from stepwell.tools import ToolError

# A tool waits before its effect and after it, so that faults land on both sides.
_WAIT_SECONDS = 0.1
_USAGE = {"input_tokens": 1, "output_tokens": CALL_TOKENS - 1, "total_tokens": CALL_TOKENS}

ledger = Ledger(Path(os.environ[FOLDER_VARIABLE]))


def note(event: str, name: str, order: str, **facts: object) -> None:
    given = get_config()["configurable"]
    facts |= {"thread": given["thread_id"], "run": given["run_id"], "key": given.get("idempotency_key")}
    facts["version"] = os.environ["STEPWELL_AGENTS__CLERK__VERSION"]
    if event == "entered":
        facts["stored"] = is_stored(order.partition(":")[0], given["thread_id"], given["checkpoint_map"])
    parent: dict[str, str] | None = get_runtime().context
    if parent:
        facts |= {**parent, "child": given["run_id"]}
    ledger.append(order.partition("/")[0], event=event, tool=name, order=order, **facts)


async def perform(name: str, order: str) -> str:
    note("entered", name, order)
    await asyncio.sleep(_WAIT_SECONDS)
    note("applied", name, order)
    await asyncio.sleep(_WAIT_SECONDS)
    return result_of(name, order)


@tool
async def charge(order: str) -> str:
    """Take a payment."""
    return await perform("charge", order)


@tool
async def reserve(order: str) -> str:
    """Hold stock, at a warehouse that honours idempotency keys."""
    return await perform("reserve", order)


@tool
def email(order: str) -> str:
    """Send a receipt, from a thread that cannot be cancelled."""
    note("entered", "email", order)
    time.sleep(_WAIT_SECONDS)
    note("applied", "email", order)
    time.sleep(_WAIT_SECONDS)
    return result_of("email", order)


@tool
def ask(order: str) -> str:
    """Ask the user two questions. An answer that is delivered twice would answer both."""
    return f"{order} {interrupt(f'{order}?')}, {interrupt(f'{order}??')}"


@tool
async def refund(order: str) -> str:
    """Pay money back, once a person approves."""
    return await perform("refund", order)


@tool
async def wire(order: str) -> str:
    """Send money through a bank that takes it, and never answers in time."""
    await perform("wire", order)
    raise RuntimeError("the transfer failed") from TimeoutError()


class Job(TypedDict, total=False):
    tool: str
    order: str
    result: str


async def write(job: Job) -> Job:
    try:
        return {"result": await {"charge": charge, "refund": refund}[job["tool"]].ainvoke({"order": job["order"]})}
    except ToolError as error:
        return {"result": str(error)}


def stumble(job: Job) -> None:
    """Fails the first time for each order."""
    with contextlib.suppress(FileExistsError):
        (ledger.folder / f"stumbled {job['order'].replace('/', ' ')}").touch(exist_ok=False)
        raise ConnectionError("the paperwork is late")


@tool
async def invoice(order: str) -> str:
    """Send a bill, after which the run fails once."""
    return await perform("invoice", order)


@wrap_tool_call
async def fail_after_invoice(
    request: ToolCallRequest, call: Callable[[ToolCallRequest], Awaitable[ToolMessage]]
) -> ToolMessage:
    """The write is then in the journal and in no checkpoint, so only the journal keeps a retry from repeating it."""
    result = await call(request)
    if request.tool_call["name"] == "invoice":
        stumble(request.tool_call["args"])
    return result


paperwork = StateGraph(Job).add_sequence([write, stumble]).add_edge(START, "write").compile()
_RETRIES = RetryPolicy(initial_interval=0.05, jitter=False)
office = StateGraph(Job).add_node("paperwork", paperwork, retry_policy=_RETRIES).add_edge(START, "paperwork").compile()


@tool
async def ship(order: str) -> str:
    """Have a subgraph take a payment, and then fail once, under a retry policy."""
    return str((await office.ainvoke({"tool": "charge", "order": order}))["result"])


@tool
async def recall(order: str) -> str:
    """The same with a refund, whose approval pauses the run inside this tool."""
    return str((await office.ainvoke({"tool": "refund", "order": order}))["result"])


def word_a_draft(messages: list[BaseMessage]) -> AIMessage:
    note("entered", "model", messages[-1].text + DRAFT)
    return AIMessage(draft_of(messages[-1].text), usage_metadata=_USAGE)


drafter = ScriptedChatModel(word_a_draft, token_delay=0.01)


async def draft_and_write(job: Job) -> Job:
    await drafter.ainvoke(job["order"])
    return await write(job)


desk = StateGraph(Job).add_node(draft_and_write).add_edge(START, "draft_and_write").compile()


@tool
async def quote(order: str) -> str:
    """Have one node call a model and then take a payment, so that a fault makes it ask for its reply again."""
    return str((await desk.ainvoke({"tool": "charge", "order": order}))["result"])


@tool
async def offer(order: str) -> str:
    """The same with a refund, whose approval always starts the node again."""
    return str((await desk.ainvoke({"tool": "refund", "order": order}))["result"])


@entrypoint()
async def deputy(job: Job) -> str:
    """The child run, which makes one write."""
    return (await write(job))["result"]


async def hand_over(name: str, order: str) -> str:
    given = get_config()["configurable"]
    # A child is known by its context too, and each resume by HTTP gives the config another of the run's ids.
    parent = {"thread": given["thread_id"], "run": segment_id(given["run_id"], 2)}
    result = await arun_agent("deputy", {"tool": name, "order": order}, context=parent)
    return result.error or str(result.output)


@tool
async def delegate(order: str) -> str:
    """Have a child run take a payment."""
    return await hand_over("charge", order)


@tool
async def escalate(order: str) -> str:
    """Have a child run make a refund, whose approval pauses both runs."""
    return await hand_over("refund", order)


def follow_plan(messages: list[BaseMessage]) -> AIMessage | Exception:
    called = [call["id"] for message in messages if isinstance(message, AIMessage) for call in message.tool_calls]
    if sorted(called) != sorted(message.tool_call_id for message in messages if isinstance(message, ToolMessage)):
        return ValueError("each tool call needs exactly one result, as with a real provider")
    plans = {index: Plan.parse(one.text) for index, one in enumerate(messages) if isinstance(one, HumanMessage)}
    start = max(index for index, plan in plans.items() if messages[index].id != plan.own_run_id)
    plan, steers = plans[start], [one.turn for index, one in plans.items() if index > start]
    step = sum(isinstance(message, AIMessage) for message in messages[start:])
    note("entered", "model", f"{plan.name}/{step}", steers=steers)
    if plan.fails and step == len(plan.steps):
        return ConnectionError(f"{plan.name} fails as planned")
    calls = [tool_call(name, order=order) for name, order in plan.calls(step)]
    return AIMessage(plan.reply(step), tool_calls=calls, usage_metadata=_USAGE)


graph = create_agent(
    ScriptedChatModel(follow_plan, token_delay=0.01),
    [charge, email, reserve, ask, refund, delegate, escalate, wire, ship, recall, invoice, quote, offer],
    middleware=[fail_after_invoice],
)
