"""The keys of hosted tools."""

from enum import StrEnum

from stepwell._redis.database import escape

LISTINGS_TAG = "listings"


class HostedKey(StrEnum):
    REGISTRY = "registry"
    """Under a tenant's tag: a hash from each registered tool's name to its definition. The field with no name holds a
    version, which every change replaces."""

    LISTING = "listing:%s"
    """By a server's table in the config: the tools that it last listed, for a gateway that starts while it is down."""


def registry_tag(tenant: str) -> str:
    return f"registry:{escape(tenant)}"
