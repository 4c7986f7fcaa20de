"""LangGraph's checkpointer, over the checkpoints of sessions."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)

from stepwell._wire.search import by_assistant_id
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint
from stepwell_scheduler.concurrency.blocking import run_blocking
from stepwell_scheduler.engine import compat
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.durability import is_passed_over
from stepwell_scheduler.storage.records import ROOT, Header, read_header, write_header, writes_of
from stepwell_scheduler.storage.values import SERDE, Snapshot

UNSTORED_KEY = "__stepwell_unstored"
"""In `configurable`: its keys that came from the run's context. They can hold secrets, so none is stored."""
RESTART_KEY = "__stepwell_restart"
"""In `configurable`: the namespace of a subgraph that a retry starts from the beginning, whatever it has stored."""


class RunCheckpointer:
    """Marks the checkpointer of a run or a replay, under which a graph's task ids are the same when it starts again."""


class Saver(BaseCheckpointSaver[int], ABC):
    """A LangGraph checkpointer that stores each value once, in its session's tree.

    A subclass says which session a thread id means, and when what is staged must land.
    """

    def __init__(self) -> None:
        super().__init__(serde=SERDE)
        self._headers: dict[str, tuple[str, Header]] = {}
        """For each namespace, the id and header of the checkpoint that the next one will probably follow."""

    @abstractmethod
    async def checkpoints_of(self, thread_id: str) -> CheckpointReader: ...

    @abstractmethod
    async def save(self, session_id: str, part: StoredCheckpoint, source: str | None) -> None:
        """Stage a checkpoint from this source, or writes if there is none."""

    def encode(
        self, checkpoints: CheckpointReader, values: Iterable[Any], beside: Iterable[bytes] = ()
    ) -> Sequence[bytes]:
        return checkpoints.cache.values.encode_all(values, beside)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        checkpoints, record = await self._find(config)
        return await self._as_tuple(checkpoints, record) if record else None

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        if config is None:
            raise ValueError("checkpoints are listed for one session at a time; pass a config with a thread_id")
        where, before_id = config["configurable"], before["configurable"]["checkpoint_id"] if before else None
        checkpoints, only_id = await self.checkpoints_of(where["thread_id"]), where.get("checkpoint_id")
        namespace, count = where.get("checkpoint_ns"), 0
        metadata: dict[str, Any] = {}
        async for record in checkpoints.scan(namespace, "" if namespace is None else only_id or before_id or ""):
            if count == limit:
                return
            newer, metadata = metadata, read_header(record).metadata
            if before_id and record.id >= before_id:
                continue
            if record.id != only_id if only_id else is_passed_over(metadata, newer):
                continue
            shown = by_assistant_id(metadata)
            if all(shown.get(key) == value for key, value in by_assistant_id(filter or {}).items()):
                count += 1
                yield await self._as_tuple(checkpoints, record)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        where = config["configurable"]
        checkpoints, namespace = await self.checkpoints_of(where["thread_id"]), where.get("checkpoint_ns", ROOT)
        record = StoredCheckpoint(namespace=namespace, id=checkpoint["id"], parent_id=where.get("checkpoint_id") or "")
        unchanged = self._unchanged(record, checkpoint["channel_versions"], new_versions)
        changed = {name: value for name, value in checkpoint["channel_values"].items() if name not in unchanged}
        values = [Snapshot(*one) if type(one) is compat.DeltaSnapshot else one for one in changed.values()]
        refs = unchanged | dict(zip(changed, self.encode(checkpoints, values, unchanged.values()), strict=True))
        header = Header(
            {key: value for key, value in checkpoint.items() if key not in ("id", "channel_values")},
            dict(get_checkpoint_metadata(_stored_part(config), metadata)),
            {name: refs[name] for name in checkpoint["channel_values"]},
        )
        write_header(record, header)
        record.run_id = str(header.metadata.get("run_id") or "")
        self._headers[namespace] = record.id, header
        await self.save(where["thread_id"], record, metadata.get("source", "loop"))
        return address(checkpoints, namespace, record.id)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        where = config["configurable"]
        checkpoints = await self.checkpoints_of(where["thread_id"])
        part = StoredCheckpoint(namespace=where.get("checkpoint_ns", ROOT), id=where["checkpoint_id"])
        refs = self.encode(checkpoints, [value for _, value in writes])
        for index, (channel, _) in enumerate(writes):
            part.writes.add(
                task_id=task_id,
                task_path=task_path,
                index=WRITES_IDX_MAP.get(channel, index),
                channel=channel,
                value=refs[index],
            )
        await self.save(where["thread_id"], part, None)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """LangGraph's own walk would decode every channel of every ancestor."""
        histories = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
        checkpoints, record = await self._find(config)
        if record is None or not channels:
            return histories
        unseeded, seeds, writes = set(channels), dict[str, bytes](), []
        async for ancestor in checkpoints.ancestors(record):
            writes += [write for write in reversed(writes_of(ancestor)) if write.channel in unseeded]
            seeds |= {name: ref for name, ref in read_header(ancestor).refs.items() if name in unseeded}
            if not (unseeded := unseeded - seeds.keys()):
                break
        writes.reverse()
        for write, value in zip(writes, await checkpoints.decode([write.value for write in writes]), strict=True):
            histories[write.channel]["writes"].append((write.task_id, write.channel, value))
        for name, value in zip(seeds, await checkpoints.decode(list(seeds.values())), strict=True):
            histories[name]["seed"] = _as_langgraphs(value)
        return histories

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run_blocking(self.aget_tuple(config))

    def put(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return run_blocking(self.aput(*args, **kwargs))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        run_blocking(self.aput_writes(config, writes, task_id, task_path))

    def get_delta_channel_history(self, **kwargs: Any) -> Mapping[str, DeltaChannelHistory]:
        return run_blocking(self.aget_delta_channel_history(**kwargs))

    def with_allowlist(self, extra_allowlist: object) -> Self:
        """Under LANGGRAPH_STRICT_MSGPACK, a graph's own classes are allowed for the whole process."""
        SERDE.__dict__.update(SERDE.with_msgpack_allowlist(cast(Any, extra_allowlist)).__dict__)
        return self

    async def _find(self, config: RunnableConfig) -> tuple[CheckpointReader, StoredCheckpoint | None]:
        where = config["configurable"]
        checkpoints = await self.checkpoints_of(where["thread_id"])
        return checkpoints, await checkpoints.get(where.get("checkpoint_ns", ROOT), where.get("checkpoint_id"))

    async def _as_tuple(self, checkpoints: CheckpointReader, record: StoredCheckpoint) -> CheckpointTuple:
        header, writes = read_header(record), writes_of(record)
        values = await checkpoints.decode([*header.refs.values(), *(write.value for write in writes)])
        # LangGraph changes the versions in place.
        versions = {"channel_versions": dict(header.checkpoint["channel_versions"])}
        self._headers[record.namespace] = record.id, header._replace(checkpoint=versions)
        checkpoint = header.checkpoint | {
            "id": record.id,
            "channel_values": dict(zip(header.refs, map(_as_langgraphs, values), strict=False)),
        }
        return CheckpointTuple(
            address(checkpoints, record.namespace, record.id),
            cast(Checkpoint, checkpoint),
            cast(CheckpointMetadata, header.metadata),
            address(checkpoints, record.namespace, record.parent_id) if record.parent_id else None,
            [(one.task_id, one.channel, value) for one, value in zip(writes, values[len(header.refs) :], strict=True)],
        )

    def _unchanged(self, record: StoredCheckpoint, versions: ChannelVersions, new: ChannelVersions) -> dict[str, bytes]:
        """Give the parent's refs of the channels that nothing has written to since."""
        id, parent = self._headers.get(record.namespace, (None, None))
        if parent is None or id != record.parent_id:
            return {}
        before = parent.checkpoint["channel_versions"]
        return {
            name: ref
            for name, ref in parent.refs.items()
            if name not in new and name in versions and versions[name] == before.get(name)
        }

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        async def collect() -> Sequence[CheckpointTuple]:
            return [found async for found in self.alist(config, **options)]

        return iter(run_blocking(collect()))


def address(checkpoints: CheckpointReader, namespace: str = ROOT, id: str | None = None) -> RunnableConfig:
    where = {"thread_id": checkpoints.session.session_id, "checkpoint_ns": namespace}
    return {"configurable": where | {"checkpoint_id": id} if id else where}


def _stored_part(config: RunnableConfig) -> RunnableConfig:
    if not (unstored := config["configurable"].get(UNSTORED_KEY)):
        return config
    return {**config, "configurable": {key: one for key, one in config["configurable"].items() if key not in unstored}}


def _as_langgraphs(value: Any) -> Any:
    return compat.DeltaSnapshot(*value) if type(value) is Snapshot else value
