"""Asks the project's `on` handlers what a signed-in user may do."""

import contextlib
import json
import uuid
from typing import Any, Literal

import structlog
from langgraph_sdk import Auth

from stepwell._auth.principal import Principal
from stepwell.errors import PermissionDenied, StepwellError
from stepwell_scheduler import plain
from stepwell_scheduler.app.permits import Permit, check_filter
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine.project_auth import ProjectAuthFunctions
from stepwell_scheduler.engine.users import USER_KEY, User, as_configurable, identity_of

log = structlog.get_logger()

Resource = Literal["threads", "assistants", "crons", "store"]


class _Account(User):
    """A user whom `authenticate` gave as an object, whose own attributes and methods come first."""

    def __init__(self, fields: User, account: object) -> None:
        super().__init__(fields)
        self._account = account

    def __getattr__(self, name: str) -> Any:
        return (
            getattr(self._account, name)
            if name != "identity" and hasattr(self._account, name)
            else super().__getattr__(name)
        )


class Authorizer:
    """Applies the handlers of the project's `langgraph_sdk.Auth`, if it has one, to end users."""

    def __init__(self, functions: ProjectAuthFunctions | None, bridge: Bridge) -> None:
        self._functions = functions
        self._bridge = bridge

    def applies_to(self, caller: Principal) -> bool:
        return bool(self._functions and caller.end_user)

    async def authorize(self, caller: Principal, resource: Resource, action: Any, value: dict[str, Any]) -> Permit:
        """Raises if a handler refuses. It may change `value`, so go on with what that holds afterwards."""
        if not (self._functions and caller.end_user and self._functions.has_handler(resource, action)):
            return Permit(owner=caller.end_user)
        known = as_configurable(identity_of(caller))[USER_KEY]
        user: Any = known if caller.account is None else _Account(known, caller.account)
        context = Auth.types.AuthContext(permissions=known.permissions, user=user, resource=resource, action=action)
        answer = await self._functions.handle(context, value, caller.tenant, self._bridge)
        if answer is False:
            raise PermissionDenied("Forbidden")
        try:
            wanted = {} if answer is None or answer is True else json.loads(plain.to_json(answer))
            check_filter(wanted)
        except ValueError as error:
            log.error("a handler's answer is not True, False, None or a filter", on=resource, cause=str(error))
            raise StepwellError(f"the project's handler for {resource}.{action} failed; see the log") from None
        return Permit(filter=wanted)


def as_handlers_id(text: str | None) -> uuid.UUID | str | None:
    """Handlers expect a UUID object, though a session's id can be any text."""
    with contextlib.suppress(ValueError):
        if text and str(uuid.UUID(text)) == text:
            return uuid.UUID(text)
    return text or None
