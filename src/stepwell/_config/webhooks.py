"""Where webhooks may go, and how they are signed and tried. docs/guides/webhooks.md describes these."""

import base64
import hmac
import re
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from stepwell._config.hosted import Url
from stepwell._config.section import Section
from stepwell._config.units import Duration
from stepwell._wire.ids import DEFAULT_TENANT

_PREFIX = "whsec_"


def _as_origin(entry: str) -> str:
    """Normalise an allowed host to `scheme://host:port`."""
    pattern = r"(?:(https?)://)?((?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[\da-f:]+\])(?::(\d{1,5}))?/?"
    if not (match := re.fullmatch(pattern, entry.strip().lower())):
        raise ValueError(
            f'{entry!r:.80} is not a host; write one such as "hooks.example.com", "*.example.com" or "http://app:8000"'
        )
    scheme = match[1] or "https"
    return f"{scheme}://{match[2]}:{int(match[3] or (443 if scheme == 'https' else 80))}"


def _keys_in(secret: SecretStr) -> list[bytes]:
    texts = secret.get_secret_value().removeprefix("\ufeff").split(",")
    return [base64.b64decode(text.strip().removeprefix(_PREFIX), validate=True) for text in texts]


def _check_secret(secret: SecretStr) -> SecretStr:
    try:
        if all(len(key) >= 24 for key in _keys_in(secret)):
            return secret
    except ValueError:
        pass
    raise ValueError("a secret is 24 or more bytes in base64; `echo whsec_$(openssl rand -base64 32)` makes one")


class WebhookSettings(Section):
    """Holds `[webhooks]`: where webhooks may go, their signing secret, and their retries."""

    secret: Annotated[SecretStr, AfterValidator(_check_secret)] | None = None
    url: Url | None = None
    allowed_hosts: list[Annotated[str, AfterValidator(_as_origin)]] = []
    max_url_length: Annotated[int, Field(ge=1, le=16_384)] = 2048
    headers: dict[str, str] = {}
    env_prefix: str = "LG_WEBHOOK_"
    timeout: Duration = 15.0
    backoff: Duration = 5.0
    retries: Annotated[int, Field(ge=0, le=1000)] = 30

    def keys(self, tenant: str = DEFAULT_TENANT) -> list[bytes]:
        """Return a tenant's signing keys.

        Each tenant has its own, so that none can forge another's webhooks, or send its own to another's receiver.
        """
        keys = _keys_in(self.secret) if self.secret else []
        return keys if tenant == DEFAULT_TENANT else [hmac.digest(key, tenant.encode(), "sha256") for key in keys]

    def secrets(self, tenant: str) -> list[str]:
        """Return a tenant's signing keys in the form that a receiver's library takes."""
        return [_PREFIX + base64.b64encode(key).decode() for key in self.keys(tenant)]
