"""Stops a run whose model asks for a guarded tool that would run unseen."""

from typing import Any

from stepwell._config import Settings
from stepwell.v1.run_pb2 import RUN_REASON_ERROR, RunError
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.stopping import fail
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.policy import Links, Policy, Services


class InterceptionCheck(Policy):
    """Keeps a reply from the graph if it asks for a tool whose approval or access rule could not be applied."""

    @classmethod
    def applies_to(cls, agent: AgentSpec, settings: Settings) -> bool:
        return any(policy.is_guarded for policy in settings.tools.values())

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._guarded = {name for name, policy in services.settings.tools.items() if policy.is_guarded}

    def links(self) -> Links:
        return Links(model=self._check)

    async def _check(self, call: ModelCall, next: Next) -> Any:
        result = await next()
        asked = {one["name"] for reply in call.replies for one in getattr(reply, "tool_calls", ())}
        for name in sorted(asked & self._guarded):
            if not call.can_intercept(name):
                message = (
                    f"the model asked for {name!r}, and [tools.{name}] says who must approve or may call it, but it is "
                    f"no LangChain tool, so it would run unchecked; put @stepwell.tools.tool on the function {name}, "
                    "below the framework's own decorator"
                )
                fail(call, RUN_REASON_ERROR, RunError(type="UnguardedTool", message=message))
        return result
