"""The credentials that a caller gives for its tools."""

import json
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

from stepwell._wire.ids import check_id, digest
from stepwell._wire.user_json import check_size
from stepwell.errors import InputTooLarge

_MAX_SECRETS = 64
_MAX_SECRET_BYTES = 16 * 2**10
# Removing every "1" from a result would ruin it, and hide nothing.
_MIN_SCRUBBED = 6


def check_secrets(secrets: Mapping[str, str]) -> None:
    if len(secrets) > _MAX_SECRETS:
        raise InputTooLarge(f"there are {len(secrets)} secrets; the limit is {_MAX_SECRETS}")
    for name, value in secrets.items():
        check_size(f"the secret {check_id('the name of a secret', name, required=True)!r}", value, _MAX_SECRET_BYTES)


def digest_secrets(secrets: Mapping[str, str]) -> bytes:
    return digest(*(part for pair in sorted(secrets.items()) for part in pair))


def scrub(text: str, secrets: Mapping[str, str]) -> str:
    """Hide each credential that a result or an error repeats, as it is or in its URL or JSON encoding."""
    for value in sorted(secrets.values(), key=len, reverse=True):
        if len(value) >= _MIN_SCRUBBED:
            in_json = (json.dumps(value, ensure_ascii=ascii)[1:-1] for ascii in (True, False))
            for spelling in dict.fromkeys((value, quote(value, safe=""), quote_plus(value), *in_json)):
                text = text.replace(spelling, "[secret]")
    return text
