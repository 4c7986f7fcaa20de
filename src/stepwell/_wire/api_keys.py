"""The form of an API key: `sw_`, its id, `_`, and 256 random bits. Stored keys depend on this."""

import hashlib
import re
import secrets
import time

KEY_ID = re.compile("[0-9a-f]{20}")
_KEY = re.compile(f"sw_({KEY_ID.pattern})_[0-9a-f]{{64}}")


def new_key() -> str:
    """Make a key. Its id begins with the time, so that ids sort by age."""
    return f"sw_{time.time_ns() // 10**6:011x}{secrets.token_hex(5)[1:]}_{secrets.token_hex(32)}"


def id_of(key: str) -> str | None:
    match = _KEY.fullmatch(key)
    return match[1] if match else None


def hash_of(key: str) -> bytes:
    """Return the hash under which a key is stored.

    A key is too random to guess, so a slow hash would add only delay.
    """
    return hashlib.sha256(key.encode()).digest()
