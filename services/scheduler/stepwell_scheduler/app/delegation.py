"""Remembers a caller, so that work can be done in its name later, for as long as its access stands."""

import time

from stepwell._auth.principal import Principal, Role
from stepwell._serving.host import Host
from stepwell.errors import KeyNotFound, Unauthenticated
from stepwell.v1.cron_record_pb2 import Delegation
from stepwell.v1.key_check_pb2 import ReadKeyRequest


def remember(host: Host, caller: Principal) -> Delegation:
    return Delegation(
        user_id=caller.user,
        role=caller.role,
        key_id=caller.key_id,
        claims_json=caller.claims_json,
        from_graph=caller.from_graph,
        unauthenticated=not host.access.required,
        granted_us=time.time_ns() // 1000,
    )


def principal_of(tenant: str, delegation: Delegation) -> Principal:
    """Give the caller as it was. This checks nothing."""
    return Principal(
        tenant,
        delegation.user_id,
        Role(delegation.role or Role.CALLER),
        key_id=delegation.key_id,
        claims_json=delegation.claims_json,
        from_graph=delegation.from_graph,
    )


async def recall(host: Host, tenant: str, delegation: Delegation) -> Principal:
    """Give the caller, or raise Unauthenticated if its access has ended. Unavailable means that nobody can tell now."""
    if not delegation.role:
        raise Unauthenticated("its creator has been erased")
    if delegation.unauthenticated and host.access.required:
        raise Unauthenticated("it was made before authentication was turned on")
    if delegation.key_id:
        await _check_key(host, delegation.key_id)
    elif delegation.claims_json:
        _check_token(host, delegation)
    return principal_of(tenant, delegation)


async def _check_key(host: Host, id: str) -> None:
    try:
        key = (await host.access.ask_state(ReadKeyRequest(key_id=id))).key
    except KeyNotFound:
        raise Unauthenticated(f"its creator's API key {id} no longer exists") from None
    if key.HasField("revoke_time"):
        raise Unauthenticated(f"its creator's API key {id} has been revoked")
    if key.HasField("expire_time") and key.expire_time.ToNanoseconds() <= time.time_ns():
        raise Unauthenticated(f"its creator's API key {id} has expired")


def _check_token(host: Host, delegation: Delegation) -> None:
    """A token lasts minutes, and its issuer cannot be asked about its user. So the user must come back in time."""
    if not host.settings.auth.jwt:
        raise Unauthenticated("it was made with a JWT, and this Stepwell no longer accepts any")
    if time.time() > delegation.granted_us / 1e6 + host.settings.crons.jwt_lifetime:
        raise Unauthenticated("it was made with a JWT, and has not been changed for crons.jwt_lifetime")
