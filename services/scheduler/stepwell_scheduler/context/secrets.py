"""A run's secrets. They must outlive its scheduler, so they are stored with its request, encrypted."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import SecretStr

from stepwell._tools.secrets import check_secrets
from stepwell.errors import ConfigError, InvalidArgument

CONFIG_KEY = "secrets"
_NONCE_BYTES = 12


class Secrets(Mapping[str, str]):
    """A run's secrets, which are neither printed nor serialised with the config that holds them.

    They are decrypted at their first use, which raises ConfigError if the key has changed.
    """

    def __init__(self, sealed: bytes, run_id: str, key: SecretStr | None) -> None:
        self._sealed = sealed
        self._run_id = run_id
        self._key = key
        self._values: Mapping[str, str] | None = None if sealed else {}

    def __getitem__(self, name: str) -> str:
        return self.unseal()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.unseal())

    def __len__(self) -> int:
        return len(self.unseal())

    def __repr__(self) -> str:
        return f"<secrets {', '.join(self)}>"

    def unseal(self) -> Mapping[str, str]:
        if self._values is None:
            nonce, data = self._sealed[:_NONCE_BYTES], self._sealed[_NONCE_BYTES:]
            try:
                self._values = json.loads(_cipher(self._key).decrypt(nonce, data, self._run_id.encode()))
            except InvalidTag:
                raise ConfigError(
                    "the run's secrets were sealed with another STEPWELL_SECRETS_KEY; restore it, and retry"
                ) from None
            # Graphs are handed this object, and have no business with the key.
            self._key = None
        return self._values


def seal(secrets: Mapping[str, str], run_id: str, key: SecretStr | None) -> bytes:
    if not secrets:
        return b""
    check_secrets(secrets)
    if key is None:
        raise InvalidArgument("this deployment takes no secrets; give its schedulers a STEPWELL_SECRETS_KEY")
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _cipher(key).encrypt(nonce, json.dumps(dict(secrets)).encode(), run_id.encode())


def _cipher(key: SecretStr | None) -> AESGCM:
    return AESGCM(hashlib.sha256((key.get_secret_value() if key else "").encode()).digest())
