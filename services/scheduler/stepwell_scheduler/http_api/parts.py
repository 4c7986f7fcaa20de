"""The modes `tasks`, `checkpoints`, `debug`, `tools` and `events`, from what a run recorded of them.

A run that changes hands does part of its work again. What the segment has shown of that is not shown a second time.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from stepwell._wire.ids import digest
from stepwell_scheduler.http_api.messages import BLANK_CHUNK

_CUT_OFF = "it was cut off, and starts again"


class Part(NamedTuple):
    """One item of a mode, as the outline and the holes of `storage/outlines.py`."""

    mode: str
    namespace: Sequence[str]
    data: dict[str, Any]
    holes: Sequence[tuple[Sequence[str | int], str]] = ()
    wrapper: dict[str, Any] | None = None
    """In the `debug` mode, the item is the `payload` of this."""


class Parts:
    """Follows one segment's records, and gives the parts that each adds."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._settled: set[bytes] = set()
        """What came before the run last changed hands."""
        self._spans: dict[str, dict[str, Any]] = {}
        """What every event of a span repeats, for those that have not ended."""
        self._tools: dict[str, Sequence[str]] = {}
        """The namespaces of the open calls that a node has made itself. Each try of the node gives them new ids."""

    def begin_claim(self) -> Iterator[Part]:
        """End what the last holder left open, and the new one will not."""
        self._settled = set(self._seen)
        for id, namespace in reversed(self._tools.items()):
            yield Part("tools", namespace, {"event": "tool-error", "tool_call_id": id, "message": _CUT_OFF})
        for start in reversed(self._spans.values()):
            error = {"error": {"error": "Interrupted", "message": _CUT_OFF}, "input": None}
            yield Part("events", (), start | {"event": start["event"].removesuffix("start") + "error", "data": error})
        self._tools, self._spans = {}, {}

    def record(self, namespace: Sequence[str], record: dict[str, Any]) -> Iterator[Part]:
        part = Part(record["part"], namespace, record["data"], record.get("holes", ()))
        if part.mode == "events":
            yield from self._event(part)
        elif self._is_repeat(part, record):
            return
        elif part.mode == "tools":
            if part.data["event"] == "tool-started" and not record["by_model"]:
                self._tools[part.data["tool_call_id"]] = namespace
            elif part.data["event"] != "tool-output-delta":
                self._tools.pop(part.data["tool_call_id"], None)
            yield part
        else:
            yield part
            data = _with_addresses(part.data) if part.mode == "checkpoints" else part.data
            yield part._replace(mode="debug", data=data, wrapper=record["debug"])

    def _is_repeat(self, part: Part, record: dict[str, Any]) -> bool:
        data = part.data
        if part.mode == "checkpoints":
            name: Any = _address(data.get("config"))
        elif part.mode == "tools":
            name = data["event"], data["tool_call_id"]
            if data["event"] == "tool-output-delta":
                name = data, part.holes
        else:
            # A task that runs again and ends in another way has a new result, which is the one that counts.
            name = data.get("id") if record["debug"]["type"] == "task" else (data, part.holes)
        self._seen.add(key := digest(part.mode, *part.namespace, json.dumps(name)))
        return key in self._settled

    def _event(self, part: Part) -> Iterator[Part]:
        data, id = part.data, part.data["run_id"]
        phase = data["event"].rpartition("_")[2]
        if phase == "start":
            self._spans[id] = data | {"data": None}
        elif data["event"] != "on_custom_event":
            if (start := self._spans.get(id) if phase == "stream" else self._spans.pop(id, None)) is None:
                return
            data = start | data
        if data["event"] == "on_chat_model_stream" and data["data"]["chunk"].get("type") == "AIMessageChunk":
            data["data"] = {"chunk": BLANK_CHUNK | data["data"]["chunk"]}
        yield part._replace(data=data)


def _with_addresses(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """In the `debug` mode, checkpoints are also named as the routes of a thread's state name them."""
    tasks = [
        {key: one for key, one in task.items() if key != "state"} | {"checkpoint": task["state"]["configurable"]}
        if "configurable" in (task.get("state") or ())
        else task
        for task in checkpoint.get("tasks", ())
    ]
    own, parent = _address(checkpoint.get("config")), _address(checkpoint.get("parent_config"))
    return checkpoint | {"checkpoint": own, "parent_checkpoint": parent, "tasks": tasks}


def _address(config: dict[str, Any] | None) -> dict[str, Any] | None:
    where: dict[str, Any] = (config or {}).get("configurable", {})
    return where if where.get("checkpoint_id") else None
