"""A cron's payload, which is the run that each of its ticks asks for."""

import json
from collections.abc import Mapping
from typing import Any, Literal, get_args

from stepwell._wire import user_json
from stepwell._wire.names import name_of, numbers_of
from stepwell.errors import InputTooLarge, InvalidArgument
from stepwell.v1 import scheduler_pb2
from stepwell.v1.cron_pb2 import Cron
from stepwell.v1.scheduler_pb2 import IF_BUSY_ENQUEUE, IF_BUSY_STEER, IfBusy
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.turn_request import TurnRequest
from stepwell_scheduler.engine.run_config import is_reserved

_MAX_BYTES = 64 * 2**10
_FIELDS = {
    "input": "input_json",
    "context": "context_json",
    "config": "config_json",
    "webhook": "webhook_url",
    "multitask_strategy": "if_busy",
    "on_run_completed": "keep_sessions",
    "interrupt_before": "interrupt_before",
    "interrupt_after": "interrupt_after",
    "stream_mode": "stream_mode",
    "stream_subgraphs": "stream_subgraphs",
    "durability": "durability",
}
"""The fields of a cron that describe its run, by the names that LangGraph's clients and handlers know."""
RUN_FIELDS = tuple(_FIELDS.values())
_CONFIG_SECTIONS = ("configurable", "metadata")
Durability = Literal["sync", "async", "exit"]


def payload_of(cron: Cron) -> dict[str, Any]:
    """Give the fields that are set, as LangGraph names and writes them."""
    payload: dict[str, Any] = {}
    for name, field in _FIELDS.items():
        if not (value := getattr(cron, field)):
            continue
        if field.endswith("_json"):
            value = user_json.parse(name, value)
        elif field == "if_busy":
            value = name_of(IfBusy.DESCRIPTOR, value).lower()
        elif field == "keep_sessions":
            value = "keep"
        elif not isinstance(value, str | bool):
            value = list(value)
        payload[name] = value
    return payload


def fields_of(payload: Mapping[str, Any]) -> dict[str, Any]:
    """Give the fields of a cron that a payload sets."""
    fields = {field: payload[name] for name, field in _FIELDS.items() if payload.get(name) is not None}
    for field, value in fields.items():
        if field.endswith("_json"):
            fields[field] = json.dumps(value, ensure_ascii=False)
        elif field == "if_busy":
            fields[field] = numbers_of(IfBusy.DESCRIPTOR)[value]
        elif field == "keep_sessions":
            fields[field] = value == "keep"
    return fields


def laid_over(cron: Cron, fields: Mapping[str, Any]) -> Cron:
    """Give just these fields, with each JSON object merged into the one that the cron has."""
    merged = dict(fields)
    for field, text in fields.items():
        if field.endswith("_json") and (old := getattr(cron, field)):
            merged[field] = json.dumps(_merged(user_json.parse(field, old), json.loads(text)), ensure_ascii=False)
    return Cron(**merged)


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), one) for key, one in new.items()}


def metadata_of(cron: Cron) -> dict[str, Any]:
    return user_json.parse_object("metadata", cron.metadata_json or "{}", example='{"topic": "news"}')


def check_fields(cron: Cron) -> None:
    """Refuse what is malformed whoever sends it."""
    if cron.ByteSize() > _MAX_BYTES:
        raise InputTooLarge(
            f"a cron's input, config, context and metadata are over the limit of {_MAX_BYTES:,} bytes together; "
            "pass a reference to the data instead"
        )
    if cron.if_busy not in IfBusy.values() or cron.if_busy == IF_BUSY_STEER:
        raise InvalidArgument(f"if_busy is {cron.if_busy}; choose from: enqueue, reject, interrupt, rollback")
    if cron.durability not in ("", *get_args(Durability)):
        raise InvalidArgument(f"durability is {cron.durability!r:.80}; choose from: {', '.join(get_args(Durability))}")
    config = payload_of(cron).get("config", {})
    if not isinstance(config, dict) or not all(isinstance(config.get(one, {}), dict) for one in _CONFIG_SECTIONS):
        raise InvalidArgument("config must be a JSON object, and so must its configurable and its metadata")
    if cron.session_id and cron.keep_sessions:
        raise InvalidArgument("on_run_completed, or keep_sessions, is for a cron with no thread; leave it out")
    try:
        cron.end_time.ToDatetime()
    except (ValueError, OverflowError):
        raise InvalidArgument("end_time must lie between the years 1 and 9999") from None


def user_in_config(cron: Cron) -> str:
    """LangGraph's clients name a run's user in its config."""
    user = payload_of(cron).get("config", {}).get("configurable", {}).get("user_id")
    return user if isinstance(user, str) else ""


def as_turn(client: ClientCall, cron: Cron, new_session_id: str, keeps_session: bool) -> TurnRequest:
    """`new_session_id` and `keeps_session` are for a cron with no session."""
    payload, metadata = payload_of(cron), metadata_of(cron) | {"cron_id": cron.id}
    config = payload.get("config", {})
    # A reserved key could make the turn a resume.
    configurable = {key: one for key, one in config.get("configurable", {}).items() if not is_reserved(key)}
    if cron.user_id or user_in_config(cron):
        configurable["user_id"] = cron.user_id
    if client.guard.grants.allows("set_context", "cron_id"):
        configurable["cron_id"] = cron.id
    labels = {"metadata": metadata, "stream_mode": list(cron.stream_mode), "stream_subgraphs": cron.stream_subgraphs}
    labels["multitask_strategy"] = payload.get("multitask_strategy", "enqueue")
    labels["config"] = {key: one for key, one in config.items() if key != "configurable"}
    return TurnRequest(
        agent=cron.assistant_id or cron.agent,
        session_id=cron.session_id or new_session_id,
        creates_session=not cron.session_id,
        keeps_session=bool(cron.session_id) or keeps_session,
        # With none, the turn would resume or retry the session's last run, and do so again at a second try.
        input={} if payload.get("input") is None else payload["input"],
        interrupt_before=list(cron.interrupt_before),
        interrupt_after=list(cron.interrupt_after),
        config=config | {"configurable": configurable},
        context=payload.get("context"),
        metadata=metadata,
        labels=labels,
        if_busy=cron.if_busy or IF_BUSY_ENQUEUE,
        webhook_url=cron.webhook_url,
        durability=scheduler_pb2.Durability.Value(f"DURABILITY_{cron.durability.upper() or 'UNSPECIFIED'}"),
        streams_messages=not {"messages", "messages-tuple"}.isdisjoint(cron.stream_mode),
        streams_subgraphs=cron.stream_subgraphs,
        stream_modes=cron.stream_mode,
    )
