"""Ready-made agents as ordinary LangGraph graphs, and child runs for any graph. See docs/guides/agents.md."""

from stepwell._config.kinds import Route
from stepwell.agents._children import AgentResult, arun_agent, run_agent
from stepwell.agents._orchestrator import create_orchestrator
from stepwell.agents._pipeline import create_pipeline
from stepwell.agents._react import create_react

__all__ = ["AgentResult", "Route", "arun_agent", "create_orchestrator", "create_pipeline", "create_react", "run_agent"]
