"""The keys that the archive has in each partition of a service. A session's name is "tenant id", both escaped."""

import hashlib
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import unquote

from stepwell._redis.database import escape
from stepwell._wire.ids import digest


class ArchiveKey(StrEnum):
    """Gives the format of each key, after its prefix."""

    DIRECTORY = "directory"
    """A hash that says where each session is. A live one has a field of its name. An archived one has a marker: a field
    of 20 digits of its name's SHA-1, which holds the version of its copy. The fields `issued` and `confirmed` hold the
    last generation that was given out, and the last that SQL has committed. Without them, it must be rebuilt,
    and meanwhile has the field `rebuilding`."""

    IDLE = "idle"
    """The names of the live sessions that may be idle, scored by their last write, in milliseconds."""

    MOVING = "moving"
    """A hash from the name of a session that is being copied to the copy's version. Any write removes its field."""

    CHECKED = "checked"
    """Tagged "format": the id of the last Redis process that was checked against SQL."""


class SessionName(NamedTuple):
    """Identifies a session, in the forms that Redis and SQL use."""

    tenant: str
    id: str

    @classmethod
    def parse(cls, name: bytes) -> "SessionName":
        return cls(*map(unquote, name.split(b" ")))

    @property
    def in_redis(self) -> str:
        return f"{escape(self.tenant)} {escape(self.id)}"

    @property
    def marker(self) -> bytes:
        return hashlib.sha1(self.in_redis.encode()).hexdigest()[:20].encode()

    @property
    def key(self) -> bytes:
        """Its key in every table. The first byte is its partition, so a partition is a range of keys."""
        return digest(self.tenant, self.id)

    @property
    def partition(self) -> int:
        return self.key[0]
