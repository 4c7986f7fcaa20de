"""A segment's frames as the protocol's events.

Like the frames, the events are a function of the run's log, whatever a client subscribes to. The hook depends on that:
it reconnects with no cursor, and passes over each `event_id` that it has had.
"""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson

from stepwell.errors import RunNotFound
from stepwell.v1 import run_pb2
from stepwell_scheduler import plain
from stepwell_scheduler.app import segments
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.segments import Segment
from stepwell_scheduler.http_api.event_streaming.transcript import Item, Namespace, Transcript
from stepwell_scheduler.http_api.frames import START, Frame, Frames
from stepwell_scheduler.storage.records import INTERRUPT

MODES = ("values", "updates", "messages-tuple", "tools", "custom")
"""The stream modes from which the events are made."""

_ENDS = {run_pb2.RUN_STATE_SUCCEEDED: "completed", run_pb2.RUN_STATE_FAILED: "failed"}


def seq_at(time: datetime) -> int:
    """A segment counts its events on from the microsecond of its start, so `seq` rises over a thread's runs."""
    return (time - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def as_envelope(id: str, seq: int, timestamp: int, item: Item) -> dict[str, Any]:
    params = {"namespace": item.namespace, "timestamp": timestamp, "data": item.data}
    params |= {"node": item.node} if item.node else {}
    return {"type": "event", "event_id": id, "seq": seq, "method": item.method, "params": params}


class SegmentEvents:
    """Makes the events of one segment, for one client."""

    def __init__(self, client: ClientCall, segment: Segment) -> None:
        self._client = client
        self._segment = segment
        self._transcript = Transcript()
        self._subgraphs: dict[Namespace, None] = {}
        """Those that have started and not ended, each after its parent."""
        self._interrupts: list[dict[str, Any]] = []
        self._error = ""
        self._agent = ""
        self._start = self._seq = 0

    async def all(self) -> AsyncGenerator[dict[str, Any], None]:
        status, end = "interrupted", 0
        # A rollback deletes its run.
        with contextlib.suppress(RunNotFound):
            view = await segments.view_of(self._client, self._segment)
            frames = Frames(self._client, self._segment, view, MODES, subgraphs=True)
            async with contextlib.aclosing(frames.after(START)) as each:
                async for frame in each:
                    if frame.event == "metadata":
                        continue
                    if not self._start:
                        _, self._start = await self._first_phase(run_pb2.RUN_STATE_RUNNING)
                        self._seq = self._start
                        yield self._event("running", self._lifecycle((), "running"))
                    for number, item in enumerate(self._items(frame)):
                        yield self._event("{}-{}-{}.{}".format(*frame.place, number), item)
            state, end = await self._first_phase(run_pb2.RUN_STATE_PAUSED)
            status = _ENDS.get(state, status)
        for number, item in enumerate(self._last_items(status)):
            yield self._event(f"end.{number}", item)
        # This one keeps its `seq` once the events before it have expired.
        self._seq = max(self._seq, end - 1)
        yield self._event("end", self._lifecycle((), status))

    async def _first_phase(self, least: run_pb2.RunState.ValueType) -> tuple[run_pb2.RunState.ValueType, int]:
        """Give the first state of the segment that is at least as far along as this one, and the `seq` of its time."""
        found = await self._client.read_run(self._segment.run_id, with_phases=True)
        self._agent = found.run.run.agent
        phases = (one for one in segments.phases_of(found, self._segment.number) if one.state >= least)
        phase = next(phases, found.run.phases[-1])
        return phase.state, seq_at(phase.start_time.ToDatetime(UTC))

    def _event(self, id: str, item: Item) -> dict[str, Any]:
        self._seq += 1
        return as_envelope(f"{self._segment.id}:{id}", self._seq, self._start // 1000, item)

    def _items(self, frame: Frame) -> Iterator[Item]:
        (mode, *path), data = frame.event.split("|"), frame.data
        namespace = tuple(path)
        if mode != "messages" or data[0]["type"] != "remove":
            yield from self._enter(namespace)
        match mode:
            # A message with an id of the segment's making will have another in the state, and would show twice.
            case "messages" if data[0]["id"] and not data[0]["id"].startswith(self._segment.id):
                yield from self._transcript.message(namespace, data[0], data[1].get("langgraph_node") or "")
            case "values" if isinstance(data, dict) and INTERRUPT in data:
                if not self._transcript.has_state:
                    yield Item("values", (), {key: one for key, one in data.items() if key != INTERRUPT})
            case "values":
                yield from self._transcript.finish_below(namespace)
                yield from self._leave([one for one in self._subgraphs if _is_below(one, namespace)], "completed")
                yield from self._transcript.state(namespace, data)
            case "updates" if INTERRUPT in data:
                self._interrupts = data[INTERRUPT]
            case "updates":
                yield from self._update(namespace, *next(iter(data.items())))
            case "tools":
                yield Item("tools", namespace, data)
            case "custom":
                yield Item("custom", namespace, {"payload": data})
            case "error":
                self._error = data["message"]

    def _update(self, namespace: Namespace, node: str, update: Any) -> Iterator[Item]:
        # Of several tasks of one node, an update does not say which has ended. They end with their step.
        hosted = [one for one in self._subgraphs if one[:-1] == namespace and one[-1].partition(":")[0] == node]
        if len(hosted) == 1 and node != "tools":
            yield from self._leave([*hosted, *(one for one in self._subgraphs if _is_below(one, *hosted))], "completed")
        values = orjson.loads(plain.to_json(update))
        if not isinstance(values, dict):
            values = {} if values is None else {"value": values}
        yield Item("updates", namespace, {"node": node, "values": values})

    def _enter(self, namespace: Namespace) -> Iterator[Item]:
        for path in (namespace[: length + 1] for length in range(len(namespace))):
            if path not in self._subgraphs:
                self._subgraphs[path] = None
                yield self._lifecycle(path, "started")

    def _leave(self, subgraphs: list[Namespace], status: str) -> Iterator[Item]:
        for path in reversed(subgraphs):
            del self._subgraphs[path]
            yield self._lifecycle(path, status)

    def _last_items(self, status: str) -> Iterator[Item]:
        # No state will hold a reply that was cut off, and the hook would keep it below every later message.
        yield from self._transcript.finish_below(()) if status == "completed" else self._transcript.retract_open()
        for one in self._interrupts:
            rest = {name: value for name, value in one.items() if name not in ("id", "value")}
            yield Item("input.requested", (), {"interrupt_id": one["id"], "payload": one["value"], **rest})
        yield from self._leave(list(self._subgraphs), status)

    def _lifecycle(self, namespace: Namespace, status: str) -> Item:
        name, _, task = namespace[-1].partition(":") if namespace else (self._agent, "", "")
        data: dict[str, Any] = {"event": status, "graph_name": name}
        if status == "started":
            data |= {"namespace": namespace, "trigger_call_id": task}
        return Item("lifecycle", namespace, data | ({"error": self._error} if status == "failed" else {}))


def _is_below(path: Namespace, namespace: Namespace) -> bool:
    return len(path) > len(namespace) and path[: len(namespace)] == namespace
