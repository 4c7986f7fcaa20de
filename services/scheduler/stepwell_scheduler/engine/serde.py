"""Applies `[checkpointer.serde]` to the serializer that every stored value of this process passes."""

from typing import Any, Literal

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from stepwell._config.checkpointer import SerdeSettings
from stepwell_scheduler.storage.values import SERDE


def configure_serde(settings: SerdeSettings) -> None:
    """The serializer is changed in place, since modules hold it from their import on."""
    options: dict[str, Any] = {}
    if "allowed_msgpack_modules" in settings.model_fields_set:
        options["allowed_msgpack_modules"] = _allowed(settings.allowed_msgpack_modules, by_module=True)
    configured = JsonPlusSerializer(
        pickle_fallback=settings.pickle_fallback,
        allowed_json_modules=_allowed(settings.allowed_json_modules, by_module=False),
        **options,
    )
    vars(SERDE).update(vars(configured))


def _allowed(
    classes: list[list[str]] | bool | None, *, by_module: bool
) -> list[tuple[str, ...]] | Literal[True] | None:
    """LangGraph's msgpack names a class by its module and its name, and its JSON by each part of both."""
    if not isinstance(classes, list):
        return classes or None
    paths = [".".join(parts) for parts in classes]
    return [tuple(path.rsplit(".", 1 if by_module else -1)) for path in paths]
