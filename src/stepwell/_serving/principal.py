"""Who is calling."""

from dataclasses import dataclass
from enum import StrEnum

import grpc

DEFAULT_TENANT = "default"


class Role(StrEnum):
    ADMIN = "admin"
    SERVICE = "service"


@dataclass(frozen=True, slots=True)
class Principal:
    """A public handler takes the tenant from here alone. An internal request names its own, since a service acts
    for every tenant."""

    tenant: str
    user: str
    role: Role


def identify(metadata: grpc.aio.Metadata | tuple[tuple[str, str | bytes], ...], *, internal: bool) -> Principal:
    """The one place where a call gets its principal. Stepwell has no credentials, so a call's port is its proof:
    that is why a service listens on loopback only, unless told otherwise."""
    return Principal(tenant=DEFAULT_TENANT, user="", role=Role.SERVICE if internal else Role.ADMIN)
