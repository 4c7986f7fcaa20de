"""One A2A request's caller and agent."""

import os
from dataclasses import dataclass, field
from typing import Any

from stepwell._auth.principal import Role
from stepwell._auth.rules import Rule
from stepwell.errors import InvalidArgument, RunNotFound
from stepwell.v1.run_pb2 import Run
from stepwell.v1.scheduler_pb2 import GetRunRequest
from stepwell_scheduler.app.client_call import ClientCall


@dataclass(frozen=True, slots=True)
class A2aCall:
    """What a transport knows of a request, apart from its message."""

    client: ClientCall
    named: str
    """The agent or the assistant that the URL or the message's `tenant` names, if either does."""
    headers: dict[str, Any] = field(default_factory=dict)
    """The request's headers that the graph finds in `configurable`."""

    @property
    def target(self) -> str:
        """The agent or the assistant that gets a new task."""
        client = self.client
        # LangGraph's server reads that variable.
        if name := self.named or client.settings.a2a.default_agent or os.environ.get("DEFAULT_A2A_ASSISTANT_ID"):
            return name
        if len(offered := list(filter(client.guard.may_run, client.api.graphs.agents))) == 1:
            return offered[0]
        raise InvalidArgument(
            "the request names no agent; use the card at /a2a/AGENT/.well-known/agent-card.json and send its `tenant` "
            "over gRPC, or set a2a.default_agent"
        )

    async def agent(self) -> str:
        """Give the agent to whose tasks the request is confined, or "" if it names none."""
        await self.client.admit("reading tasks", Rule(Role.CALLER))
        return self.named and (await self.client.api.assistants.resolve(self.named, self.client.caller)).agent

    async def run(self, task_id: str) -> Run:
        """Give a task's run, as the caller may see it."""
        agent = await self.agent()
        run = await self.client.ask(self.client.api.runs.get, GetRunRequest(run_id=task_id))
        if agent not in ("", run.agent):
            raise RunNotFound(f"no run {run.id!r}")
        return run
