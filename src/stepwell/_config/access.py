"""Who may call, how fast, and over what. docs/guides/access.md describes these."""

import re
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, SecretStr, model_validator

from stepwell._config.hosted import Url
from stepwell._config.section import AnyCase, NoNul, Section
from stepwell._config.tools import Rate, parse_rate

_MIN_SECRET_LENGTH = 32

_Text = Annotated[str, Field(min_length=1)]
_Rate = Annotated[Rate, BeforeValidator(parse_rate)]


def _check_secret(secret: SecretStr) -> SecretStr:
    if not all(re.fullmatch(f"[!-~]{{{_MIN_SECRET_LENGTH},}}", one) for one in _split(secret)):
        raise ValueError(
            f"a secret has {_MIN_SECRET_LENGTH} or more ASCII characters and no space; `openssl rand -hex 32` makes one"
        )
    return secret


def _split(secret: SecretStr) -> list[str]:
    return [one.strip() for one in secret.get_secret_value().removeprefix("\ufeff").split(",")]


def _check_jwt_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().removeprefix("\ufeff").strip()
    if len(text) < _MIN_SECRET_LENGTH:
        raise ValueError(f"a shorter secret than {_MIN_SECRET_LENGTH} characters could be guessed from any token")
    if text.startswith(("-----", "ssh-", "{")):
        raise ValueError("it takes a shared secret, and this looks like a key; for a public key, give jwks_url")
    return SecretStr(text)


def _check_jwks_url(url: str) -> str:
    if urlsplit(url).scheme != "https" and urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError("whoever could change its answer could forge any token; use https")
    return url


def check_host(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", host := name.lower().removesuffix(".")):
        raise ValueError(f'{name!r:.80} is not a host name; write one such as "agents.example.com", with no port')
    return host


def _check_host_pattern(pattern: str) -> str:
    if pattern == "*":
        return pattern
    return "*." * pattern.startswith("*.") + check_host(pattern.removeprefix("*."))


class JwtSettings(Section):
    """Holds `[auth.jwt]`: whose tokens are accepted, and which claims name the tenant, the user and the role."""

    jwks_url: Annotated[Url, AfterValidator(_check_jwks_url)] | None = None
    secret: Annotated[SecretStr, AfterValidator(_check_jwt_secret)] | None = None
    issuer: _Text
    audience: _Text | None = None
    client_ids: list[_Text] = []
    tenant_claim: str = "tenant"
    user_claim: _Text = "sub"
    role_claim: str = "role"

    @model_validator(mode="after")
    def _check_recipient(self) -> Self:
        if not (self.audience or self.client_ids):
            raise ValueError("give audience or client_ids, or a token for any other application would pass")
        return self


class AuthCacheSettings(Section):
    """Holds `[auth.cache]`: how long an answer of the project's `authenticate` holds for the same headers."""

    cache_keys: list[Annotated[_Text, AnyCase]] = []
    ttl_seconds: PositiveFloat = 60
    max_size: PositiveInt = 1000


class AuthSettings(Section):
    """Holds `[auth]`: who signs users in, the services' secret, tenants' rates, and the hosts of registered tools."""

    path: _Text | None = None
    cache: AuthCacheSettings | None = None
    openapi: dict[str, Any] | None = None
    disable_studio_auth: bool = True
    """Whatever it says, no header lets LangGraph's Studio past the project's sign-in."""
    secret: Annotated[SecretStr, AfterValidator(_check_secret)] | None = None
    jwt: JwtSettings | None = None
    rate: _Rate | None = None
    tenant_rates: dict[str, _Rate] = {}
    tool_hosts: list[Annotated[str, AfterValidator(_check_host_pattern)]] = []

    @property
    def secrets(self) -> list[str]:
        """These are the services' secrets.

        A service sends the first, and accepts any. With none, authentication is off.
        """
        return _split(self.secret) if self.secret else []

    @model_validator(mode="after")
    def _check_secrets_differ(self) -> Self:
        if self.jwt and self.jwt.secret and self.jwt.secret.get_secret_value() in self.secrets:
            raise ValueError("the issuer of JWTs must not hold the services' own secret; give each its own")
        return self

    @model_validator(mode="after")
    def _check_one_sign_in(self) -> Self:
        if self.path and self.jwt:
            raise ValueError("path and jwt would each sign users in; keep one")
        return self


class TlsSettings(Section):
    """Holds `[tls]`: the files with which services listen, and call each other."""

    cert: Annotated[Path | None, NoNul] = None
    key: Annotated[Path | None, NoNul] = None
    ca: Annotated[Path | None, NoNul] = None
    mutual: bool = False

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        if (self.cert is None) != (self.key is None):
            raise ValueError("give both cert and key")
        if self.mutual and not (self.cert and self.ca):
            raise ValueError("mutual needs cert, key, and the ca that signs the callers' certificates")
        return self
