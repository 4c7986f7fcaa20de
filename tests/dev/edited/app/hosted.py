from stepwell.tools import tool


@tool(effect="read")
def quote() -> str:
    """Quote one."""
    return "price one"
