"""Records what LangGraph's `debug` mode yields. The `tasks` and `checkpoints` modes are its payloads."""

from collections.abc import Sequence
from typing import Any

from stepwell_scheduler.engine.stream_modes.parts import PartWriter
from stepwell_scheduler.storage.outlines import Outline, as_error

_ADDRESS = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")


def record_step(parts: PartWriter, namespace: Sequence[str], item: dict[str, Any]) -> None:
    """An item of a RemoteGraph has come as JSON, from a server of any version, so it may lack any field."""
    mode, asked = "checkpoints" if item.get("type") == "checkpoint" else "tasks", parts.run.claim.spec.turn.modes
    if not ((mode in asked or "debug" in asked) and parts.shows(namespace) and parts.is_open()):
        return

    def make(outline: Outline) -> dict[str, Any]:
        return {name: _field(parts, outline, name, one) for name, one in (item.get("payload") or {}).items()}

    parts.write(mode, namespace, make, debug={name: item.get(name) for name in ("step", "timestamp", "type")})


def _field(parts: PartWriter, outline: Outline, name: str, value: Any) -> Any:
    match name:
        case "values" | "result":
            return outline.of_state(value, (name,))
        case "input":
            return outline.of(value, (name,))
        case "metadata":
            return parts.metadata(value)
        case "config" | "parent_config" if value:
            # The rest of `configurable` may hold keys.
            where = value.get("configurable", {})
            return {"configurable": {key: where[key] for key in _ADDRESS if key in where}}
        case "tasks":
            return [_task(outline, index, task) for index, task in enumerate(value)]
    return as_error(value) if isinstance(value, BaseException) else value


def _task(outline: Outline, index: int, task: dict[str, Any]) -> dict[str, Any]:
    shown = {name: as_error(one) if isinstance(one, BaseException) else one for name, one in task.items()}
    if "result" in task:
        shown["result"] = outline.of_state(task["result"], ("tasks", index, "result"))
    return shown
