"""A run's secrets. They must outlive its scheduler, so they are stored with its request, encrypted."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stepwell._config import Settings
from stepwell._tools.secrets import check_secrets
from stepwell.errors import ConfigError, InvalidArgument

CONFIG_KEY = "secrets"
_NONCE_BYTES = 12


class Secrets(Mapping[str, str]):
    """Neither printed nor serialised with the config that holds it."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> str:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<secrets {', '.join(self)}>"


def seal(secrets: Mapping[str, str], run_id: str, settings: Settings) -> bytes:
    if not secrets:
        return b""
    check_secrets(secrets)
    if settings.secrets_key is None:
        raise InvalidArgument("this deployment takes no secrets; give its schedulers a STEPWELL_SECRETS_KEY")
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _cipher(settings).encrypt(nonce, json.dumps(dict(secrets)).encode(), run_id.encode())


def unseal(sealed: bytes, run_id: str, settings: Settings) -> Secrets:
    if not sealed:
        return Secrets({})
    try:
        return Secrets(
            json.loads(_cipher(settings).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], run_id.encode()))
        )
    except InvalidTag:
        raise ConfigError(
            "the run's secrets were sealed with another STEPWELL_SECRETS_KEY; restore it, and retry"
        ) from None


def _cipher(settings: Settings) -> AESGCM:
    key = settings.secrets_key.get_secret_value() if settings.secrets_key else ""
    return AESGCM(hashlib.sha256(key.encode()).digest())
