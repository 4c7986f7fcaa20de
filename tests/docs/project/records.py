from stepwell.tools import tool


@tool(effect="read")
def find(order: int) -> str:
    """Find an order's record."""
    return f"Order {order} is Ann's."


@tool(effect="read")
def price(order: int) -> int:
    """Give an order's price."""
    return 90
