"""Says whether a call of a tool would pass the tool chain, from the name by which a model asks for it."""

from stepwell._tools.declaration import DECLARED_NAMES
from stepwell_scheduler.engine.active_run import ActiveRun
from stepwell_scheduler.engine.inventory import package_of, take_inventory

LANGCHAIN_NAMES: set[str] = set()
"""The names under which this process has made a LangChain tool, or shown one to a model."""


def is_known(tool: str) -> bool:
    """A LangChain model's tools may be made anywhere, such as in a node for each run."""
    return tool in DECLARED_NAMES or tool in LANGCHAIN_NAMES


def is_declared_or_in_graph(tool: str, active: ActiveRun) -> bool:
    """Another framework has tools of its own, so another agent's LangChain tool of the same name says nothing."""
    if tool in DECLARED_NAMES:
        return True
    graph, settings = active.graph, active.context.agent.settings
    return graph is not None and tool in take_inventory(graph, package_of(settings.graph or "")).tools
