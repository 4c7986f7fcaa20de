from stepwell.tools import ToolContext, tool


@tool(effect="read")
def archive(text: str) -> str:
    """Return more than a model is shown."""
    return text * 1000


@tool
def pay(text: str) -> str:
    """Wait for an approver."""
    return f"paid {text}"


@tool(effect="read")
def whoami(context: ToolContext) -> str:
    """Say who calls."""
    return f"{context.tenant}/{context.user}"
