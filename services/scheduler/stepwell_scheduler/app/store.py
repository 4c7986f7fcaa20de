"""The long-term store. It is the tenant's, so an end user reaches only what `store.user_namespaces` opens to it."""

from typing import Any

from langgraph.store.base import InvalidNamespaceError, Op

from stepwell._auth.principal import Role
from stepwell._auth.rules import Rule
from stepwell.errors import InvalidArgument, PermissionDenied
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.engine.store_matching import WILDCARD


async def use_store(client: ClientCall, within: tuple[str, ...], op: Op) -> Any:
    """Perform one operation, which reaches no further than the namespace `within`."""
    await client.admit("the store", Rule(Role.CALLER))
    if user := client.caller.end_user:
        own = client.settings.store.namespaces_of(user)
        # A user whose name is the wildcard would list everyone's.
        if not any(within[: len(prefix)] == prefix and WILDCARD not in prefix for prefix in own):
            reachable = ", ".join(str(list(prefix)) for prefix in own) or "none"
            raise PermissionDenied(f"an end user reaches the namespaces of store.user_namespaces: {reachable}")
    try:
        return (await client.api.graphs.store(client.caller.tenant).abatch([op]))[0]
    except (InvalidNamespaceError, ValueError) as error:
        raise InvalidArgument(str(error)) from None
