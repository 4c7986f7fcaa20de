"""The shop's systems, as tools that the gateway hosts."""

import contextlib
import os
import sqlite3
from pathlib import Path

from stepwell.tools import ToolError, tool

ORDERS = {
    5: {"item": "desk lamp", "cents": 2400, "parcel": "delivered on Monday"},
    6: {"item": "wool blanket", "cents": 6500, "parcel": "being packed"},
    7: {"item": "copper kettle", "cents": 4999, "parcel": "at the depot, and due on Friday"},
}


@tool(effect="read")
def look_up_order(order: int) -> dict:
    """Find an order's item and its price in cents."""
    return {"order": order, "item": _find(order)["item"], "cents": _find(order)["cents"]}


@tool(effect="read")
def track_parcel(order: int) -> dict:
    """Find where an order's parcel is."""
    return {"order": order, "parcel": _find(order)["parcel"]}


@tool(effect="write")
def refund(order: int, cents: int) -> dict:
    """Pay back some or all of an order's price."""
    if not 0 < cents <= _find(order)["cents"]:
        raise ToolError("a refund is above 0, and at most the order's price")
    path = os.environ.get("TEAM_DB") or Path(__file__).with_name("team.db")
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS refunds (order_id INTEGER, cents INTEGER)")
        database.execute("INSERT INTO refunds VALUES (?, ?)", [order, cents])
    return {"order": order, "refunded_cents": cents}


def _find(order: int) -> dict:
    if order not in ORDERS:
        raise ToolError(f"there is no order {order}")
    return ORDERS[order]
