"""The settings of the ready-made agents. docs/guides/agents.md describes them."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from stepwell._config.section import AnyCase, NoNul, Section

MAX_PLAN_STEPS = 16
MAX_REPLANS = 3
FALLBACK_ANSWER = "Sorry, I could not get a reliable answer. Part of your request may have been carried out."

_KEYS = {
    "react": {"model", "prompt", "tools", "output_schema"},
    "orchestrator": {"model", "prompt", "workers", "max_plan_steps"},
    "pipeline": {
        *("model", "prompt", "tools", "routes", "result_schemas", "audit_rate", "audit_model"),
        *("max_replans", "max_plan_steps", "fallback_answer"),
    },
}


class Route(Section):
    """Describes one intent that a pipeline can choose for a request.

    Attributes:
        description: What the router is told about the intent.
        tools: The names of the tools that it may use. None allows all the pipeline's, and with [] it answers directly.
        prompt: Further instructions for the requests that have this intent.
    """

    description: str
    tools: list[str] | None = None
    prompt: str | None = None


class AgentSource(Section):
    """Holds the keys of an [agents.NAME] table that say what the agent is. The rest say how it is run."""

    graph: Annotated[str | None, NoNul] = None
    kind: Annotated[Literal["react", "orchestrator", "pipeline"], AnyCase] | None = None
    description: str | None = None

    model: str | None = None
    prompt: str | None = None
    tools: list[str] = []
    output_schema: dict[str, Any] | None = None
    workers: list[str] = []
    max_plan_steps: PositiveInt = MAX_PLAN_STEPS
    routes: dict[str, Route] = {}
    result_schemas: dict[str, dict[str, Any]] = {}
    audit_rate: Annotated[float, Field(ge=0, le=1)] = 1.0
    audit_model: str | None = None
    max_replans: Annotated[int, Field(ge=0, le=10)] = MAX_REPLANS
    fallback_answer: Annotated[str, Field(min_length=1)] = FALLBACK_ANSWER

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.graph is None) == (self.kind is None):
            raise ValueError(f"give either a `graph` or a `kind`, which is one of {', '.join(_KEYS)}")
        for key in sorted(self.model_fields_set - _KEYS.get(self.kind or "", set())):
            if kinds := [f'"{kind}"' for kind, keys in _KEYS.items() if key in keys]:
                raise ValueError(f"`{key}` has no effect unless kind = {' or '.join(kinds)}")
        if self.kind == "orchestrator" and not self.workers:
            raise ValueError("an orchestrator needs `workers`, the names of other agents")
        if self.kind == "pipeline" and not self.tools:
            raise ValueError("a pipeline needs `tools`, the names of hosted tools")
        return self


def check_workers(agents: dict[str, AgentSource]) -> dict[str, AgentSource]:
    for name, agent in agents.items():
        if unknown := [worker for worker in agent.workers if worker not in agents]:
            raise ValueError(
                f"{name!r} has the worker {unknown[0]!r}, which is no agent; there are: {', '.join(agents)}"
            )
    return agents
