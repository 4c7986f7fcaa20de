"""Checks JWTs against their issuer's published keys, or against a secret that it shares."""

import asyncio
import contextlib
import json
import math
import time
from typing import Any

import httpx
import jwt
import structlog

from stepwell._auth.principal import Principal, Role
from stepwell._concurrency.tasks import Tasks
from stepwell._config.access import JwtSettings
from stepwell._wire.ids import DEFAULT_TENANT, MAX_ID_LENGTH
from stepwell.errors import ConfigError, Unauthenticated, Unavailable

log = structlog.get_logger()

REFRESH_SECONDS = 300.0
MIN_REFRESH_SECONDS = 10.0
"""Anyone can send a token that names a new key, and must not thereby flood the issuer."""
KEPT_SECONDS = 3600.0
"""How long the last keys are trusted while their issuer does not answer."""
_FETCH_SECONDS = 5.0
_CLOCK_SKEW_SECONDS = 10
_MAX_TOKEN_LENGTH = 16 * 2**10
_PUBLIC_KEY_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_SECRET_ALGORITHMS = ("HS256", "HS384", "HS512")
_ROLES = (Role.ADMIN, Role.APPROVER)


class JwtVerifier:
    """Verifies JWTs, and keeps a fresh copy of their issuer's public keys."""

    def __init__(self, settings: JwtSettings, tasks: Tasks) -> None:
        self._algorithms = _PUBLIC_KEY_ALGORITHMS * bool(settings.jwks_url) + _SECRET_ALGORITHMS * bool(settings.secret)
        if not self._algorithms:
            raise ConfigError("auth.jwt has no key to check tokens with; give jwks_url or STEPWELL_AUTH__JWT__SECRET")
        self._settings = settings
        self._tasks = tasks
        # Made here, since reading the trusted certificates blocks.
        self._trust = httpx.create_ssl_context()
        self._keys: list[tuple[dict[str, Any], Any]] = []
        self._asked_at = self._fetched_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def verify(self, token: str) -> tuple[Principal, float]:
        """Return the token's principal, and the time at which it expires."""
        try:
            if len(token) > _MAX_TOKEN_LENGTH:
                raise jwt.InvalidTokenError(f"it is longer than {_MAX_TOKEN_LENGTH} characters")
            header = jwt.get_unverified_header(token)
            if (algorithm := header.get("alg")) not in self._algorithms:
                raise jwt.InvalidTokenError(f"its algorithm is not one of {', '.join(self._algorithms)}")
            claims = jwt.decode(
                token,
                await self._key(header.get("kid"), algorithm),
                [algorithm],
                issuer=[self._settings.issuer],
                audience=self._settings.audience,
                leeway=_CLOCK_SKEW_SECONDS,
                options={"require": ["exp"], "enforce_minimum_key_length": True},
            )
            if self._settings.client_ids and claims.get("client_id") not in self._settings.client_ids:
                raise jwt.InvalidTokenError("its `client_id` is not in auth.jwt.client_ids")
            return self._principal(claims, token), float(claims["exp"]) + _CLOCK_SKEW_SECONDS
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise Unauthenticated(f"the token was refused: {error!s:.200}") from None

    async def _key(self, id: str | None, algorithm: str) -> Any:
        """Return the key that verifies a token.

        No published key is ever used as a secret. Only a token whose key is unknown waits for the issuer.
        """
        if algorithm in _SECRET_ALGORITHMS:
            return self._settings.secret and self._settings.secret.get_secret_value()
        key, now = self._find(id, algorithm), time.monotonic()
        if (key is None or now - self._fetched_at > REFRESH_SECONDS) and now - self._asked_at > MIN_REFRESH_SECONDS:
            self._asked_at, self._fetching = now, self._tasks.spawn(self._fetch())
        if key is None and self._fetching:
            await asyncio.shield(self._fetching)
            key = self._find(id, algorithm)
        if key is not None:
            return key
        if self._fetched_at < self._asked_at:
            raise Unavailable("cannot read the keys of the token's issuer; try again later")
        raise jwt.InvalidTokenError("its issuer publishes no key with its `kid` and algorithm")

    def _find(self, id: str | None, algorithm: str) -> Any:
        if time.monotonic() - self._fetched_at > KEPT_SECONDS:
            return None
        keys = [key for jwk, key in self._keys if id in (None, jwk.get("kid")) and jwk.get("alg") in (None, algorithm)]
        return keys[0] if len(keys) == 1 else None

    async def _fetch(self) -> None:
        url = str(self._settings.jwks_url)
        try:
            async with asyncio.timeout(_FETCH_SECONDS), httpx.AsyncClient(verify=self._trust) as client:
                self._keys = _signing_keys((await client.get(url)).raise_for_status().json()["keys"])
            self._fetched_at = time.monotonic()
        except (httpx.HTTPError, TimeoutError, ValueError, LookupError, TypeError, AttributeError) as error:
            log.warning("cannot read the JWKS", url=url, error=repr(error))

    def _principal(self, claims: dict[str, Any], token: str) -> Principal:
        names = self._settings
        tenant = _identifier(claims, names.tenant_claim) if names.tenant_claim else DEFAULT_TENANT
        given = _claim(claims, names.role_claim) if names.role_claim else None
        roles = [str(one).lower() for one in (given if isinstance(given, list) else [given])]
        role = next((one for one in _ROLES if one in roles), Role.CALLER)
        # The user is required, or a token that lacked it would reach every user's sessions.
        return Principal(tenant, _identifier(claims, names.user_claim), role, token, claims_json=json.dumps(claims))


def _signing_keys(published: list[dict[str, Any]]) -> list[tuple[dict[str, Any], Any]]:
    keys = []
    for jwk in published:
        if jwk.get("use", "sig") == "sig" and jwk.get("kty") != "oct":
            # A key of a kind that is newer than the library must not spoil the rest.
            with contextlib.suppress(jwt.PyJWTError):
                keys.append((jwk, jwt.PyJWK(jwk).key))
    return keys


def _claim(claims: Any, name: str) -> Any:
    """Return the claim of this very name, such as a URL, or else the one down a dotted path."""
    if not isinstance(claims, dict):
        return None
    head, _, rest = name.partition(".")
    return claims[name] if name in claims else _claim(claims.get(head), rest)


def _identifier(claims: dict[str, Any], name: str) -> str:
    text = str(value) if type(value := _claim(claims, name)) in (str, int) else ""
    if not (0 < len(text) <= MAX_ID_LENGTH and text.isprintable()):
        raise jwt.InvalidTokenError(f"it needs the claim {name!r}, as text of up to {MAX_ID_LENGTH} characters")
    return text
