"""The shop's tools."""

from stepwell.tools import ToolError, tool

ORDERS = {
    5: {"item": "desk lamp", "dollars": 24, "parcel": "was delivered on Monday"},
    7: {"item": "copper kettle", "dollars": 49, "parcel": "is at the depot, and due on Friday"},
}


@tool(effect="read")
def look_up_order(order: int) -> dict:
    """Find an order's item, its price and its parcel."""
    if order not in ORDERS:
        raise ToolError(f"there is no order {order}")
    return {"order": order, **ORDERS[order]}


@tool(effect="write")
def refund(order: int, dollars: int) -> dict:
    """Pay back an order's price."""
    return {"order": order, "refunded": dollars}
