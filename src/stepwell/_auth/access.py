"""Turns a credential into a principal, and decides whether that may make a call."""

import contextlib
import hmac
import math
import time
from collections.abc import Iterable
from typing import Any

import orjson
from cachetools import TLRUCache
from google.protobuf.message import Message

from stepwell._auth.dialer import CALLER_HEADER, CLAIMS_HEADER
from stepwell._auth.principal import SERVICE, Principal, Role
from stepwell._auth.rates import TenantRateLimiter
from stepwell._auth.redaction import redact_errors
from stepwell._auth.rules import AskState, Rule
from stepwell._auth.run_ids import resolve_run_id
from stepwell._concurrency.tasks import Tasks
from stepwell._config.access import AuthSettings
from stepwell._config.end_users import EndUserSettings
from stepwell._wire.api_keys import hash_of, id_of
from stepwell.errors import KeyNotFound, PermissionDenied, Unauthenticated
from stepwell.v1 import key_pb2
from stepwell.v1.key_check_pb2 import CheckKeyRequest

TRUSTED_SECONDS = 5.0
"""How long a credential is believed without another look, and so how late a revocation can act."""
_MAX_TRUSTED = 20_000


class Access:
    """Authenticates a service's callers, and applies each RPC's rule to them."""

    def __init__(self, settings: AuthSettings, end_users: EndUserSettings, ask_state: AskState, tasks: Tasks) -> None:
        self.required = settings.secret is not None
        """Whether a caller needs a credential."""
        self.ask_state = ask_state
        self._end_users = end_users
        self._secrets = [secret.encode() for secret in settings.secrets]
        self._rates = TenantRateLimiter(settings)
        self._trusted: TLRUCache[str, tuple[Principal, float]] = TLRUCache(_MAX_TRUSTED, lambda _, entry, __: entry[1])
        """Each credential's principal, and the time until which it is trusted."""
        self._tokens = None
        if settings.jwt and self.required:
            from stepwell._auth.tokens import JwtVerifier

            self._tokens = JwtVerifier(settings.jwt, tasks)

    async def identify(self, bearer: str) -> Principal:
        """Return the principal of an API key or a JWT.

        Raises Unauthenticated, or Unavailable if that cannot be told now.
        """
        if not self.required:
            return SERVICE
        with contextlib.suppress(KeyError):
            return self._trusted[bearer][0]
        now = time.monotonic()
        caller, expiry = await self._verify(bearer)
        self._trusted[bearer] = caller, now + min(TRUSTED_SECONDS, expiry - time.time())
        return caller

    async def identify_call(self, metadata: Iterable[tuple[str, Any]]) -> Principal:
        """Return the principal of a gRPC call, which a service may be relaying for a client."""
        headers = dict(metadata)
        bearer = bearer_in(headers.get("authorization", ""))
        if CALLER_HEADER not in headers:
            return await self.identify(bearer)
        if self.required and not self._is_secret(bearer):
            raise PermissionDenied("only a service can call for another; check that all have one STEPWELL_AUTH__SECRET")
        tenant, user, role, from_graph = orjson.loads(headers[CALLER_HEADER])
        claims = headers.get(CLAIMS_HEADER, b"").decode()
        return Principal(tenant, user, Role(role), relayed=True, claims_json=claims, from_graph=from_graph)

    async def admit(self, name: str, rule: Rule, request: Any, caller: Principal) -> None:
        """Check a call against its rule and its tenant's rate. This may narrow the request to what is the caller's."""
        if not caller.has(rule.role):
            if rule.role is Role.SERVICE:
                raise PermissionDenied(f"{name} is for Stepwell's own services")
            raise PermissionDenied(f"{name} needs the role {rule.role}, and this credential has {caller.role}")
        if rule.role is Role.SERVICE:
            return
        if rule.counted and not caller.relayed:
            self._rates.count(caller.tenant)
        if caller.end_user:
            for guard in rule.guards:
                await guard(request, caller, self.ask_state)
            for gated in rule.gated:
                if gated.applies(request):
                    caller.grants(self._end_users).require(gated.grant, gated.action)
        await resolve_run_id(request, caller.tenant, self.ask_state)

    def redact(self, response: Message, caller: Principal) -> None:
        """Takes the text of errors out of a response, if the caller may not read it."""
        if not caller.grants(self._end_users).read_errors:
            redact_errors(response)

    async def confirm(self, caller: Principal) -> None:
        """Raises Unauthenticated if the caller's credential has ended since its call began."""
        if caller.bearer:
            await self.identify(caller.bearer)

    async def _verify(self, bearer: str) -> tuple[Principal, float]:
        if not bearer:
            raise Unauthenticated(
                "this Stepwell needs a credential; set STEPWELL_API_KEY, or send `authorization: Bearer KEY`"
            )
        if self._is_secret(bearer):
            return SERVICE, math.inf
        if id := id_of(bearer):
            return await self._verify_key(id, bearer)
        if self._tokens and "." in bearer:
            return await self._tokens.verify(bearer)
        raise Unauthenticated(f"the credential is not an API key{' or a JWT' if self._tokens else ''}; copy it again")

    async def _verify_key(self, id: str, bearer: str) -> tuple[Principal, float]:
        try:
            key: key_pb2.ApiKey = (await self.ask_state(CheckKeyRequest(key_id=id, hash=hash_of(bearer)))).key
        except KeyNotFound:
            raise Unauthenticated("this Stepwell has no such API key; check the key and the address") from None
        expiry = key.expire_time.ToNanoseconds() / 1e9 if key.HasField("expire_time") else math.inf
        if (revoked := key.HasField("revoke_time")) or expiry <= time.time():
            raise Unauthenticated(f"the API key {id} has {'been revoked' if revoked else 'expired'}; get a new one")
        role = Role[key_pb2.Role.Name(key.role).removeprefix("ROLE_")]
        return Principal(key.tenant, key.user_id, role, bearer), expiry

    def _is_secret(self, bearer: str) -> bool:
        return any(hmac.compare_digest(bearer.encode(errors="replace"), secret) for secret in self._secrets)


def bearer_in(authorization: str) -> str:
    """Return the credential in the value of an `authorization` header, or "" if it holds none."""
    scheme, _, credential = authorization.strip().partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""
