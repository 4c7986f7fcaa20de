"""Partitions, and the ids that lead to them. Stored data depends on every function here."""

import hashlib
import uuid

import orjson

from stepwell.errors import InvalidArgument, RunNotFound

PARTITIONS = 256
MAX_ID_LENGTH = 256
DEFAULT_TENANT = "default"


def digest(*parts: str | int | None) -> bytes:
    """Hash the parts to 16 bytes. Different lists never share their input, wherever their separators fall."""
    return hashlib.blake2b(orjson.dumps(parts), digest_size=16).digest()


def partition_of(tenant: str, session_id: str) -> int:
    return digest(tenant, session_id)[0]


def derive_session_id(tenant: str, user_id: str, request_id: str) -> str:
    """Return the id of a session that its request left unnamed, such that a repeated request finds it again."""
    return str(uuid.UUID(bytes=digest("session", tenant, user_id, request_id), version=4))


def derive_run_id(tenant: str, session_id: str, request_id: str) -> str:
    """Return a UUID whose last byte is the session's partition, so that the id alone finds the run."""
    raw = digest("run", tenant, session_id, request_id)[:15] + bytes([partition_of(tenant, session_id)])
    return str(uuid.UUID(bytes=raw, version=4))


def partition_of_run(run_id: str) -> int:
    return int(run_id[-2:], 16)


def parse_run_id(text: str) -> str:
    """Return the canonical form of a run id that a person gave."""
    try:
        return str(uuid.UUID(text.strip()))
    except ValueError:
        raise RunNotFound(f"no run {text[:80]!r}; a run's id is a UUID, as `stepwell runs` lists") from None


def check_id(field: str, value: str, *, required: bool = False) -> str:
    if required and not value:
        raise InvalidArgument(f"{field} is empty")
    if len(value) > MAX_ID_LENGTH:
        raise InvalidArgument(f"{field} has {len(value)} characters; the limit is {MAX_ID_LENGTH}")
    return value


def check_tenant(name: str) -> str:
    if name != name.strip() or not name.isprintable():
        raise InvalidArgument(f"the tenant {name!r:.80} has a space at one end, or a control character; remove it")
    return check_id("the tenant", name)
