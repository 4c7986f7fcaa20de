"""Who is calling."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from stepwell._config.end_users import UNRESTRICTED, EndUserSettings
from stepwell._wire.ids import DEFAULT_TENANT


class Role(StrEnum):
    """Says what a principal may do. Each role may also do what those before it may."""

    CALLER = "caller"
    APPROVER = "approver"
    ADMIN = "admin"
    OPERATOR = "operator"
    SERVICE = "service"


_RANKS = {role: rank for rank, role in enumerate(Role)}


@dataclass(frozen=True, slots=True)
class Principal:
    """Identifies who makes a call.

    A public handler takes the tenant from here alone. An internal request names its own, since a service acts for every
    tenant.
    """

    tenant: str
    user: str
    role: Role
    bearer: str = field(default="", repr=False, compare=False)
    """The key or token, for a long call to check again."""
    relayed: bool = field(default=False, repr=False, compare=False)
    """Another service took the call first, and has counted it against the tenant's rate."""
    claims_json: str = field(default="", repr=False, compare=False)
    """A token's claims, for the graph."""
    from_graph: bool = field(default=False, repr=False)
    """A graph's own code makes the call, in this caller's name."""
    permitted: Mapping[str, tuple[str, str]] = field(default_factory=dict, repr=False, compare=False)
    """The sessions that the project's handlers have opened to it for this call, each with its owner and the action."""
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False, compare=False)
    """Those of the request that the project's `authenticate` accepted, in the process that asked it."""
    account: object = field(default=None, repr=False, compare=False)
    """The object that the project's `authenticate` returned, in the process that asked it."""
    key_id: str = field(default="", repr=False, compare=False)
    """The API key that it comes from, also where a service or a graph calls in its name."""

    def has(self, role: Role) -> bool:
        return _RANKS[self.role] >= _RANKS[role]

    @property
    def end_user(self) -> str:
        """This is the user to whose things this caller is confined. Empty if it reaches the whole tenant's."""
        return self.user if self.role is Role.CALLER else ""

    def owner_of(self, session_id: str) -> str:
        """Return the owner that a session must have for this caller to reach it. Empty if any will do."""
        return self.permitted[session_id][0] if session_id in self.permitted else self.end_user

    def permit(self, owners: Mapping[str, str], action: str = "read") -> Self:
        """Return this caller with these sessions opened to it, for one action of the project's handlers."""
        return replace(self, permitted={**self.permitted, **{id: (owner, action) for id, owner in owners.items()}})

    @property
    def restricted(self) -> bool:
        """Say whether it gets only the conversation.

        A graph that acts for an end user is confined, but not restricted.
        """
        return bool(self.end_user) and not self.from_graph

    def grants(self, settings: EndUserSettings) -> EndUserSettings:
        """Return what this caller may do beyond the conversation."""
        return settings if self.restricted else UNRESTRICTED

    @property
    def tool_role(self) -> Role:
        """This is the role that a tool's `roles` are matched against."""
        return Role.ADMIN if self.has(Role.ADMIN) else self.role


SERVICE = Principal(DEFAULT_TENANT, "", Role.SERVICE)
"""Whoever has the services' secret or, where there is none, anyone."""
