"""A customer-support agent that looks up and refunds orders in a SQLite file. It is plain LangGraph."""

import contextlib
import json
import os
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, ToolCall
from langchain_core.tools import tool
from pydantic import Field

from stepwell.testing import ScriptedChatModel, tool_call

PROMPT = (
    "You are a shop's support agent. Use the tools for every fact about an order. "
    "Refund an order only when the customer asks for it. Answer in a sentence or two."
)

# Nothing here stops a second refund of one order, so that a repeated call would show.
SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT NOT NULL, cents INTEGER NOT NULL, status TEXT);
CREATE TABLE IF NOT EXISTS refunds (id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL, cents INTEGER NOT NULL);
INSERT OR IGNORE INTO orders VALUES
    (5, 'desk lamp', 2400, 'delivered'),
    (6, 'wool blanket', 6500, 'being packed'),
    (7, 'copper kettle', 4999, 'shipped, and due on Friday');
"""

OrderId = Annotated[int, Field(ge=0, lt=10**18, description="The order's number")]


@contextlib.contextmanager
def shop() -> Iterator[sqlite3.Connection]:
    path = os.environ.get("SUPPORT_DB") or Path(__file__).with_name("support.db")
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database, database:
        database.executescript(SCHEMA)
        yield database


@tool
def look_up_order(order_id: OrderId) -> dict[str, Any]:
    """Find an order's item, price and status, and whether it has been refunded."""
    with shop() as database:
        order = database.execute("SELECT item, cents, status FROM orders WHERE id = ?", [order_id]).fetchone()
        refund = database.execute("SELECT id FROM refunds WHERE order_id = ?", [order_id]).fetchone()
    if order is None:
        return {"error": f"there is no order {order_id}"}
    item, cents, status = order
    return {"order_id": order_id, "item": item, "price": dollars(cents), "status": status, "refunded": bool(refund)}


@tool
def refund_order(order_id: OrderId) -> dict[str, Any]:
    """Pay an order's full price back to the customer."""
    with shop() as database:
        order = database.execute("SELECT cents FROM orders WHERE id = ?", [order_id]).fetchone()
        if order is None:
            return {"error": f"there is no order {order_id}"}
        refund = database.execute("INSERT INTO refunds (order_id, cents) VALUES (?, ?)", [order_id, order[0]])
    return {"order_id": order_id, "refund_id": refund.lastrowid, "amount": dollars(order[0])}


def dollars(cents: int) -> str:
    return f"${cents / 100:.2f}"


def offline(messages: list[BaseMessage]) -> str | ToolCall:
    """Stands in for a model: picks a tool by the customer's words, then puts its result into a sentence."""
    if messages[-1].type == "tool":
        return describe(messages[-1].text)
    said = [message.text.lower() for message in messages if message.type == "human"] or [""]
    numbers = re.findall(r"\border\W*(?:number\W*)?(\d{1,18})\b", " ".join(said))
    if not numbers or not re.search(r"\b(order|refund|where|status)", said[-1]):
        return 'I can look up or refund an order. Try "Where is order 7?" or "Refund order 7".'
    wants_refund = re.search(r"\brefund\b", said[-1]) and not re.search(r"\b(no|not|never|where)\b|n.t\b", said[-1])
    return tool_call("refund_order" if wants_refund else "look_up_order", order_id=int(numbers[-1]))


def describe(tool_result: str) -> str:
    try:
        result = json.loads(tool_result)
    except ValueError:
        result = tool_result
    match result:
        case {"error": error}:
            return f"Sorry, {error}. Please check the number."
        case {"order_id": order_id, "refund_id": refund_id, "amount": amount}:
            return f"I have refunded {amount} for order {order_id}. Your refund's number is {refund_id}."
        case {"order_id": order_id, "item": item, "status": status, "refunded": refunded}:
            return f"Order {order_id} ({item}) is {status}." + (" It has been refunded." if refunded else "")
    return f"The shop's system says: {tool_result}"


def choose_model() -> BaseChatModel:
    if name := os.environ.get("STEPWELL_MODEL"):
        print(f"support: using {name}", flush=True)
        return init_chat_model(name)
    print("support: using a scripted offline model; set STEPWELL_MODEL for a real one", flush=True)
    return ScriptedChatModel(offline, delay=float(os.environ.get("SUPPORT_MODEL_DELAY") or 0))


graph = create_agent(choose_model(), [look_up_order, refund_order], system_prompt=PROMPT)
