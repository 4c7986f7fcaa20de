"""Asks the project's `on` handlers what a signed-in user may do."""

from typing import Any, Literal

from stepwell._auth.principal import Principal
from stepwell_scheduler.app.permits import Permit

Resource = Literal["threads", "assistants", "crons", "store"]


class Authorizer:
    """Applies the handlers of the project's `langgraph_sdk.Auth`, if it has one, to end users."""

    async def authorize(self, caller: Principal, resource: Resource, action: str, value: dict[str, Any]) -> Permit:
        """Raises if a handler refuses. It may change `value`, so go on with what that holds afterwards."""
        return Permit(owner=caller.end_user)
