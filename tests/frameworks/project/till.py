"""Plain functions that are declared as tools."""

import asyncio
import datetime

from probe import note
from pydantic import BaseModel

from stepwell.tools import ToolContext, tool


class Payment(BaseModel):
    cents: int
    due: datetime.date


@tool
def pay(payment: Payment, memo: str = "") -> Payment:
    """Pay a bill."""
    note("payments", [payment.cents, payment.due.year, memo])
    return payment


@tool
async def pay_async(payment: Payment, memo: str = "") -> Payment:
    note("payments", [payment.cents, payment.due.year, memo])
    return payment


@tool
def send(text: str, context: ToolContext, *others: str) -> tuple[str, int]:
    return text, note("sent", [text, *others, context.user, bool(context.idempotency_key)])


@tool
def refund(order: int) -> str:
    return f"refunded {order}"


@tool(effect="read")
def look_up(order: int, context: ToolContext) -> str:
    """Find an order."""
    return f"order {order} of {context.user}"


@tool(effect="read")
async def one_at_a_time(number: int) -> None:
    note("turns", "in")
    await asyncio.sleep(0.01)
    note("turns", "out")


class Account:
    password = "hunter2"

    def __repr__(self):
        return f"Account({self.password}, {id(self)})"

    @tool
    def close(self, reason: str) -> int:
        return note("closed", reason)
