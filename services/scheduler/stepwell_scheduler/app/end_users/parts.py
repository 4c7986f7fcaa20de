"""What an end user sees of the modes `tasks`, `checkpoints`, `debug`, `tools` and `events`.

These take the records of `storage/details.py`. A field that is not named here is left out.
"""

from collections.abc import Callable, Collection
from typing import Any

from stepwell._auth.redaction import public_message
from stepwell._config.end_users import EndUserSettings

Record = dict[str, Any]

_OF_A_STEP = {"id", "name", "triggers", "error", "interrupts", "config", "parent_config", "metadata", "next", "tasks"}
_OF_A_TASK = {"id", "name", "error", "interrupts"}
_OF_AN_EVENT = {"event", "run_id", "name", "tags", "metadata", "parent_ids"}
_STATES = ("values", "result")
"""Each is one ref, and whoever reads that passes it through the view."""


def shown_part(
    record: Record, grants: EndUserSettings, metadata: Callable[[Record], Record], *, in_subgraph: bool
) -> Record | None:
    whole = grants.allows("read_state")
    match record["part"]:
        case "tasks" | "checkpoints" if not whole:
            if in_subgraph:
                return None
            record = _step(record)
        # With `read_state`, what a model has asked of a tool, and the answer, can be read in a state anyway.
        case "tools" if not (grants.read_traces or (whole and record["by_model"])):
            if not record["by_model"] or record["data"]["event"] == "tool-output-delta":
                return None
            record = _only(record, {"event", "tool_call_id", "tool_name", "message"}, blank={"output"})
        case "events" if not (whole and grants.read_traces) and not record.get("public"):
            if record["data"]["event"].endswith("_stream"):
                return None
            record = _event(record)
    if "metadata" in record["data"]:
        record["data"]["metadata"] = metadata(record["data"]["metadata"])
    return record if grants.read_errors else _without_errors(record)


def _only(record: Record, names: Collection[str], blank: Collection[str] = ()) -> Record:
    data = {name: one if name in names else None for name, one in record["data"].items() if name in (*names, *blank)}
    return record | {"data": data, "holes": []}


def _step(record: Record) -> Record:
    """A task's input may be a `Send`'s argument, of which no key is known to be public."""
    shown = _only(record, _OF_A_STEP, blank={"input", *_STATES})
    if "tasks" in (data := shown["data"]):
        data["tasks"] = [{name: one for name, one in task.items() if name in _OF_A_TASK} for task in data["tasks"]]
    return shown | {"holes": [[path, ref] for path, ref in record["holes"] if len(path) == 1 and path[0] in _STATES]}


def _event(record: Record) -> Record:
    """What goes into a runnable, or comes out of it, may be a prompt, a private key or a tool's raw result."""
    shown, error = _only(record, _OF_AN_EVENT), record["data"]["data"].get("error")
    shown["data"]["data"] = {"error": error} if error else {}
    return shown


def _without_errors(record: Record) -> Record:
    data = record["data"]
    if record["part"] == "tools":
        data |= {"message": public_message("")} if "message" in data else {}
    elif record["part"] != "events":
        for task in (data, *data.get("tasks", ())):
            _redact(task)
    elif data["event"].endswith("_error"):
        _redact(data["data"])
    return record


def _redact(holder: Record) -> None:
    if error := holder.get("error"):
        kind = str(error.get("error")) if isinstance(error, dict) else "Error"
        holder["error"] = {"error": kind, "message": public_message(kind)}
