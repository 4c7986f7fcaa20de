"""The stored traces: steps by run, and their content by session."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwell._serving.database import Database, escape
from stepwell._wire.ids import partition_of
from stepwell.v1.feed_pb2 import TraceBatch, TracedStep
from stepwell_observer.keys import Key


@dataclass(slots=True)
class Addition:
    """What a stretch of the feed holds for one session."""

    erased: bool = False
    """What was stored before is to be forgotten first."""
    blobs: dict[bytes, bytes] = field(default_factory=dict)
    runs: dict[str, dict[int, bytes]] = field(default_factory=dict)

    def add(self, run_id: str, position: int, batch: TraceBatch) -> None:
        self.blobs.update((blob.ref, blob.node) for blob in batch.blobs)
        steps = self.runs.setdefault(escape(run_id), {})
        steps.update(enumerate(map(TracedStep.SerializeToString, batch.steps), position))


class SessionTraces:
    def __init__(self, database: Database, tenant: str, session_id: str) -> None:
        self._database = database
        self._partition = partition_of(tenant, session_id)
        self._tenant = escape(tenant)
        self._session = escape(session_id)

    async def store(self, addition: Addition) -> int:
        """Returns how many of the steps were new."""
        return int(await self._script("store_steps", erased=addition.erased, blobs=addition.blobs, runs=addition.runs))

    async def forget(self) -> None:
        await self._script("forget_traces")

    async def has_step(self, run_id: str, position: int) -> bool:
        return bool(await self._database.command("HEXISTS", self._steps_key(run_id), position))

    async def positions(self, run_id: str) -> list[int]:
        return sorted(map(int, await self._database.command("HKEYS", self._steps_key(run_id))))

    async def read_steps(self, run_id: str, positions: Sequence[int]) -> dict[int, TracedStep]:
        found = await self._database.command("HMGET", self._steps_key(run_id), *positions)
        return {position: TracedStep.FromString(step) for position, step in zip(positions, found, strict=True) if step}

    async def read_blobs(self, refs: list[bytes]) -> dict[bytes, bytes]:
        key = self._database.key(self._partition, Key.BLOBS, self._tenant, self._session)
        found = await self._database.command("HMGET", key, *refs)
        return {ref: node for ref, node in zip(refs, found, strict=True) if node}

    def _steps_key(self, run_id: str) -> str:
        return self._database.key(self._partition, Key.STEPS, self._tenant, escape(run_id))

    async def _script(self, name: str, **args: object) -> Any:
        return await self._database.script(name, self._partition, tenant=self._tenant, session=self._session, **args)
