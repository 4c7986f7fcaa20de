from stepwell.tools import tool


@tool(effect="read")
def greet(name: str) -> str:
    """Greet someone."""
    return f"Hello, {name}."
