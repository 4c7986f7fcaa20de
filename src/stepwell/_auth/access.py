"""Turns a credential into a principal, and decides whether that may make a call."""

import contextlib
import hmac
import math
import time
from collections.abc import Iterable
from typing import Any, Protocol

from cachetools import TLRUCache
from google.protobuf.message import Message

from stepwell._auth.dialer import CALLER_HEADER, caller_in
from stepwell._auth.principal import SERVICE, Principal, Role
from stepwell._auth.rates import TenantRateLimiter
from stepwell._auth.redaction import redact_errors
from stepwell._auth.rights import describe_caller
from stepwell._auth.rules import AskState, Rule, ThreadAction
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


class ProjectAuth(Protocol):
    """The project's own sign-in. Only a scheduler has it, since only that loads the project."""

    async def identify_call(self, metadata: Iterable[tuple[str, Any]]) -> Principal:
        """Return the user that a gRPC call's metadata signs in."""

    async def permit(self, action: ThreadAction, request: Any, caller: Principal) -> Principal:
        """Apply the handlers to an end user's request. Return the caller, with the sessions that they open to it."""


class Access:
    """Authenticates a service's callers, and applies each RPC's rule to them."""

    def __init__(self, settings: AuthSettings, end_users: EndUserSettings, ask_state: AskState, tasks: Tasks) -> None:
        self.required = settings.secret is not None
        """Whether a caller needs a credential."""
        self.ask_state = ask_state
        self._end_users = end_users
        self._has_project_auth = settings.path is not None
        self._project: ProjectAuth | None = None
        self._secrets = [secret.encode() for secret in settings.secrets]
        self._rates = TenantRateLimiter(settings)
        self._trusted: TLRUCache[str, tuple[Principal, float]] = TLRUCache(_MAX_TRUSTED, lambda _, entry, __: entry[1])
        """Each credential's principal, and the time until which it is trusted."""
        self._tokens = None
        if settings.jwt and self.required:
            from stepwell._auth.tokens import JwtVerifier

            self._tokens = JwtVerifier(settings.jwt, tasks)

    def use_project_auth(self, project: ProjectAuth) -> None:
        self._project = project

    def is_for_project(self, bearer: str) -> bool:
        """Say whether the project signs this caller in, as it does all but those with a key or the secret."""
        return self._has_project_auth and not (id_of(bearer) or self._is_secret(bearer))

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
            if self._project and self.is_for_project(bearer):
                return await self._project.identify_call(metadata)
            return await self.identify(bearer)
        if self.required and not self._is_secret(bearer):
            raise PermissionDenied("only a service can call for another; check that all have one STEPWELL_AUTH__SECRET")
        return caller_in(headers)

    async def admit(self, name: str, rule: Rule, request: Any, caller: Principal) -> Principal:
        """Check a call against its rule, its tenant's rate and the project's handlers, and return whom to do it for.

        This may narrow the request to what is the caller's.
        """
        if not caller.has(rule.role):
            if rule.role is Role.SERVICE:
                raise PermissionDenied(f"{name} is for Stepwell's own services")
            raise PermissionDenied(f"{name} needs the role {rule.role}, and this credential has {caller.role}")
        if rule.role is Role.SERVICE:
            return caller
        if rule.counted and not caller.relayed:
            self._rates.count(caller.tenant)
        if caller.end_user:
            if self._project and rule.action:
                caller = await self._project.permit(rule.action, request, caller)
            elif self._has_project_auth and not (self._project or caller.relayed):
                raise PermissionDenied("only a scheduler can ask the project's handlers; call a scheduler's address")
            for guard in rule.guards:
                await guard(request, caller, self.ask_state)
            for gated in rule.gated:
                if gated.applies(request):
                    caller.grants(self._end_users).require(gated.grant, gated.action)
        await resolve_run_id(request, caller.tenant, self.ask_state)
        return caller

    def describe(self, caller: Principal) -> key_pb2.GetCallerResponse:
        return describe_caller(caller, self._end_users, self.required)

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
        return Principal(key.tenant, key.user_id, role, bearer, key_id=id), expiry

    def _is_secret(self, bearer: str) -> bool:
        return any(hmac.compare_digest(bearer.encode(errors="replace"), secret) for secret in self._secrets)


def bearer_in(authorization: str) -> str:
    """Return the credential in the value of an `authorization` header, or "" if it holds none."""
    scheme, _, credential = authorization.strip().partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""
