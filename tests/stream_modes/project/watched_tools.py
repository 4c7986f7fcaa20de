from stepwell.tools import tool


@tool(effect="read")
def stock(what: str) -> str:
    """Count what is left."""
    return f"3 {what}"
