from __future__ import annotations

import hashlib
import os
import sys
import threading
from datetime import date
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from stepwell.tools import ToolContext, ToolError, tool

entered, released = threading.Event(), threading.Event()


class Line(BaseModel):
    sku: str
    count: int = 1


@tool(effect="read")
def quote(
    lines: list[Line],
    day: Annotated[date, Field(description="Of delivery.")],
    schema: Literal["net", "gross"] = "net",
):
    """Price an order."""
    return {"total": 5 * sum(line.count for line in lines), "weekday": day.strftime("%A"), "schema": schema}


@tool(effect="read", description="Say who calls.")
async def whoami(caller: ToolContext) -> str:
    token = hashlib.sha256(caller.secrets.get("TOKEN", "").encode()).hexdigest()[:8]
    return f"{caller.user} {caller.agent or 'outside'} {token} {os.environ.get('SHOP_REGION')}"


@tool
def refund(order: int, amount: float = 0) -> str:
    """Refund an order."""
    return f"refunded {amount:g} of order {order}"


@tool(effect="read")
def report(size: int) -> str:
    """Make a long text."""
    return "é" * size


@tool
def stall() -> str:
    entered.set()
    released.wait()
    return "done late"


@tool
def fail(how: str):
    if how == "exit":
        sys.exit(3)
    raise {"busy": ToolError("busy", retryable=True), "bug": KeyError("sku"), "cut": ConnectionResetError("cut")}[how]


@tool
def anything(**fields: str): ...


def undecorated(): ...


@tool
def loaded(names: list[str]) -> list[str]:
    return [name for name in names if name in sys.modules]
