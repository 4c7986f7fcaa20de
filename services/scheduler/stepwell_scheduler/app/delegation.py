"""Remembers a caller, so that work can be done in its name later, for as long as its access stands."""

import contextlib
import dataclasses
import json
import re
import time
from collections.abc import Sequence

import jwt
from pydantic import SecretStr

from stepwell._auth.principal import Principal, Role
from stepwell._serving.host import Host
from stepwell.errors import ConfigError, InvalidArgument, KeyNotFound, PermissionDenied, StepwellError, Unauthenticated
from stepwell.v1.cron_record_pb2 import Delegation
from stepwell.v1.key_check_pb2 import ReadKeyRequest
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.app.sign_in import NeedsHttp, SignIn
from stepwell_scheduler.context.secrets import Secrets, seal

_GRANTED_CLAIM = "stepwell_granted_us"
"""Tells what a run's graph delegates in turn when its user was last seen, so that no chain of crons outlives it."""
_SEALED_AT_ONCE = 8 * 2**10
_MAX_TOKENS = 16
_JWT = re.compile(r"(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]*")
_CLOCK_SKEW_SECONDS = 60

_Headers = Sequence[tuple[str, str]]


async def remember(api: ApiDependencies, caller: Principal) -> Delegation:
    host, now = api.host, time.time_ns() // 1000
    inherited = json.loads(caller.claims_json or "{}").get(_GRANTED_CLAIM) if caller.from_graph else None
    text = json.dumps(await _without_idle_tokens(api.sign_in, caller)) if api.sign_in and caller.headers else ""
    # Cookies can be larger than one secret may be.
    pieces = {str(start): text[start : start + _SEALED_AT_ONCE] for start in range(0, len(text), _SEALED_AT_ONCE)}
    return Delegation(
        user_id=caller.user,
        role=caller.role,
        key_id=caller.key_id,
        claims_json=caller.claims_json,
        from_graph=caller.from_graph,
        unauthenticated=not host.access.required,
        granted_us=inherited if type(inherited) is int and 0 < inherited < now else now,
        sealed_headers=seal(pieces, caller.user, _key(host)),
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


async def recall(api: ApiDependencies, tenant: str, delegation: Delegation) -> Principal:
    """Give the caller, or raise Unauthenticated if its access has ended. Unavailable means that nobody can tell now."""
    host, caller = api.host, principal_of(tenant, delegation)
    if not delegation.role:
        raise Unauthenticated("its creator has been erased")
    if delegation.unauthenticated and host.access.required:
        raise Unauthenticated("it was made before authentication was turned on")
    if delegation.key_id:
        await _check_key(host, delegation.key_id)
    elif api.sign_in and (again := await _sign_in_again(api.sign_in, host, delegation)):
        return again
    elif delegation.claims_json:
        _check_token(host, delegation)
        claims = json.loads(delegation.claims_json) | {_GRANTED_CLAIM: delegation.granted_us}
        return dataclasses.replace(caller, claims_json=json.dumps(claims, ensure_ascii=False))
    return caller


async def _check_key(host: Host, id: str) -> None:
    try:
        key = (await host.access.ask_state(ReadKeyRequest(key_id=id))).key
    except KeyNotFound:
        raise Unauthenticated(f"its creator's API key {id} no longer exists") from None
    if key.HasField("revoke_time"):
        raise Unauthenticated(f"its creator's API key {id} has been revoked")
    if key.HasField("expire_time") and key.expire_time.ToNanoseconds() <= time.time_ns():
        raise Unauthenticated(f"its creator's API key {id} has expired")


async def _sign_in_again(sign_in: SignIn, host: Host, delegation: Delegation) -> Principal | None:
    """Give the user as the project knows it now, or None if its credential can say nothing about that any more."""
    try:
        sealed = Secrets(delegation.sealed_headers, delegation.user_id, _key(host))
        headers: _Headers = json.loads("".join(sealed.values()) or "[]")
        # A token's expiry does not end its user's access.
        if not headers or any(end < time.time() + _CLOCK_SKEW_SECONDS for end in _expiries(headers).values()):
            return None
        caller = await _identify(sign_in, headers)
    except (ConfigError, NeedsHttp):
        return None
    except (Unauthenticated, PermissionDenied) as error:
        raise Unauthenticated(f"the project no longer signs its creator in: {error}") from None
    if caller.user != delegation.user_id:
        raise Unauthenticated("its creator's credential is now another user's")
    return caller


async def _without_idle_tokens(sign_in: SignIn, caller: Principal) -> _Headers:
    """Blank each JWT without which the project gives the same user. Its expiry would stop the project being asked."""
    headers: _Headers = caller.headers
    if len(tokens := _expiries(headers)) > _MAX_TOKENS:
        raise InvalidArgument(f"the request's headers hold {len(tokens)} JWTs; the limit is {_MAX_TOKENS}")
    for token in tokens:
        fewer = [(name, value.replace(token, "")) for name, value in headers]
        with contextlib.suppress(StepwellError):
            if (await _identify(sign_in, fewer)).claims_json == caller.claims_json:
                headers = fewer
    return headers


async def _identify(sign_in: SignIn, headers: _Headers) -> Principal:
    return await sign_in.identify_by_headers((name.encode(), one.encode("latin-1")) for name, one in headers)


def _expiries(headers: _Headers) -> dict[str, float]:
    """Give each JWT that has an expiry. Its signature is the project's to check."""
    expiries = {}
    for token in (one for _, value in headers for one in _JWT.findall(value)):
        with contextlib.suppress(jwt.PyJWTError, KeyError, TypeError, ValueError, OverflowError):
            expiries[token] = float(jwt.decode(token, options={"verify_signature": False})["exp"])
    return expiries


def _key(host: Host) -> SecretStr | None:
    return host.settings.secrets_key or host.settings.auth.secret


def _check_token(host: Host, delegation: Delegation) -> None:
    """A token lasts minutes, and its issuer cannot be asked about its user. So the user must come back in time."""
    if not (host.settings.auth.jwt or host.settings.auth.path):
        raise Unauthenticated("it was made with a token, and this Stepwell no longer accepts any")
    if time.time() > delegation.granted_us / 1e6 + host.settings.crons.token_lifetime:
        raise Unauthenticated("it was made with a token, and has not been changed for crons.token_lifetime")
