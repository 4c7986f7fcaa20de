"""Reads a source's threads."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stepwell._importing.databases import Database
from stepwell._importing.values import ValueTable, check_size, split_checkpoint
from stepwell.errors import InvalidArgument, StepwellError
from stepwell.v1.importing_pb2 import SourceThread

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.base import CheckpointTuple

_IDS_A_PAGE = 1000
_CHECKPOINTS_A_PAGE = 50


class ThreadReader:
    """Reads each thread through its saver's `list`.

    A saver tells neither which threads it has, short of loading them all, nor the path of a write's task, which
    orders the writes. Those two are read from its tables.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._saver = database.saver()
        self._has_paths = "task_path" in database.columns(database.writes_table)
        # This fails at once for tables that no thread could be read from.
        with database.snapshot():
            self._saver.get_tuple({"configurable": {"thread_id": "", "checkpoint_id": "none"}})

    def count(self) -> int:
        return int(self._database.rows("SELECT count(DISTINCT thread_id) FROM checkpoints")[0][0])

    def ids(self) -> Iterator[str]:
        query = f"SELECT DISTINCT thread_id FROM checkpoints {{}} ORDER BY thread_id LIMIT {_IDS_A_PAGE}"
        page = self._database.rows(query.format(""))
        while page:
            yield from (str(id) for (id,) in page)
            page = self._database.rows(query.format("WHERE thread_id > ?"), *page[-1])

    def read(self, id: str) -> SourceThread:
        """Raises InvalidArgument for a fault of this thread's, and the driver's error if the source has gone away."""
        try:
            with self._database.snapshot():
                return self._read(id)
        except StepwellError:
            raise
        except Exception as error:
            self._database.rows("SELECT 1")
            raise InvalidArgument(f"its saver cannot read it: {type(error).__name__}: {error}") from None

    def _read(self, id: str) -> SourceThread:
        thread, paths = SourceThread(id=id), self._task_paths(id)
        values = ValueTable(thread)
        for found in self._checkpoints(id):
            where, (text, channels) = found.config["configurable"], split_checkpoint(found.checkpoint)
            checkpoint = thread.checkpoints.add(
                namespace=where["checkpoint_ns"],
                id=where["checkpoint_id"],
                parent_id=found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else "",
                checkpoint_json=text,
                metadata_json=json.dumps(found.metadata, sort_keys=True),
                channels={name: values.place_of(channels[name]) for name in sorted(channels)},
            )
            for task, channel, value in found.pending_writes or ():
                path = paths.get(task, "")
                checkpoint.writes.add(task_id=task, task_path=path, channel=channel, value=values.place_of(value))
        check_size(thread.ByteSize())
        return thread

    def _checkpoints(self, id: str) -> Iterator["CheckpointTuple"]:
        """Each checkpoint repeats the conversation, so a long thread is never loaded whole."""
        before: RunnableConfig | None = None
        while True:
            page = list(self._saver.list({"configurable": {"thread_id": id}}, before=before, limit=_CHECKPOINTS_A_PAGE))
            yield from page
            if len(page) < _CHECKPOINTS_A_PAGE:
                return
            before = page[-1].config

    def _task_paths(self, id: str) -> dict[str, str]:
        query = (
            f"SELECT task_id, max(task_path) FROM {self._database.writes_table} WHERE thread_id = ? GROUP BY task_id"
        )
        return dict(self._database.rows(query, id)) if self._has_paths else {}
