"""What an import leaves in a session: a mark until it is whole, and then a receipt."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from stepwell._wire.importing import is_partial
from stepwell.errors import SessionBusy
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint, StoredWrite
from stepwell.v1.session_pb2 import Attribute
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.records import IMPORTED, ROOT, last_write


class Receipt(NamedTuple):
    """Records what an import brought, so that the next one can tell which side has changed since."""

    source_digest: bytes
    extent: int
    """The session's `extent_of` as the import left it."""


def check_whole(session_id: str, attributes: Mapping[str, Attribute]) -> None:
    if is_partial(attributes):
        raise SessionBusy(f"session {session_id!r} is only partly imported; wait, or run `stepwell import` again")


def extent_of(records: Iterable[StoredCheckpoint]) -> int:
    """Count the checkpoints and their writes. A graph that goes on, by however little, adds to one or the other."""
    return sum(1 + sum(write.channel != IMPORTED for write in record.writes) for record in records)


def write_receipt(checkpoints: CheckpointReader, receipt: Receipt) -> StoredWrite:
    return StoredWrite(channel=IMPORTED, value=checkpoints.cache.values.encode(list(receipt)))


async def read_receipt(
    checkpoints: CheckpointReader, records: Iterable[StoredCheckpoint]
) -> tuple[str, Receipt] | None:
    """Give the last import's receipt, with the id of the root checkpoint that was then the newest."""
    signed = [record for record in records if record.namespace == ROOT and last_write(record, IMPORTED)]
    if not signed:
        return None
    head = max(signed, key=lambda record: record.id)
    (fields,) = await checkpoints.decode([last_write(head, IMPORTED)[0].value])
    return head.id, Receipt(*fields)
