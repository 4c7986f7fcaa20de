"""API keys."""

from dataclasses import dataclass
from datetime import datetime
from enum import auto

from stepwell._client.results import NamedEnum


class Role(NamedEnum):
    """Says what a credential may do. Each role may also do what those before it may.

    A CALLER starts and steers runs. An APPROVER decides approvals and settles unknown outcomes. An ADMIN changes the
    tenant's budgets, tools and keys. An OPERATOR sees what tenants share, and manages the keys of all of them.
    """

    CALLER = auto()
    APPROVER = auto()
    ADMIN = auto()
    OPERATOR = auto()


@dataclass(frozen=True, slots=True)
class ApiKey:
    """Describes an API key. It does not hold the key itself, which only `Client.create_key` returns."""

    id: str
    name: str
    tenant: str
    user: str
    role: Role | None
    create_time: datetime
    expire_time: datetime | None
    revoke_time: datetime | None
