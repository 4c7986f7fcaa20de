"""API keys."""

from dataclasses import dataclass
from datetime import datetime
from enum import auto

from stepwell._client.results import NamedEnum


class Role(NamedEnum):
    CALLER = auto()
    APPROVER = auto()
    ADMIN = auto()
    OPERATOR = auto()


@dataclass(frozen=True, slots=True)
class ApiKey:
    id: str
    name: str
    tenant: str
    user: str
    role: Role | None
    create_time: datetime
    expire_time: datetime | None
    revoke_time: datetime | None
