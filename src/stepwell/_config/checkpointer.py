"""What `langgraph.json` says of checkpoints. Its times are in minutes, as LangGraph writes them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from stepwell._config.section import Section
from stepwell._wire.ttl import Minutes, Strategy

_OF_OTHER_BACKENDS = ("path", "uri")


def _without_nulls(given: Any) -> Any:
    return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


def _check_classes(value: Any) -> Any:
    """pydantic's own error would name only one of the forms that the setting can take."""

    def is_class(parts: Any) -> bool:
        return isinstance(parts, list) and len(parts) > 1 and all(part and isinstance(part, str) for part in parts)

    if value is None or isinstance(value, bool) or (isinstance(value, list) and all(map(is_class, value))):
        return value
    raise ValueError(f'it should be true, false, or classes such as [["shop.models", "Order"]], not {value!r:.80}')


_Classes = Annotated[list[list[str]] | bool | None, BeforeValidator(_check_classes)]


class TtlSettings(Section):
    """Holds `[checkpointer.ttl]`: the TTL that a new session gets, and how often sessions' TTLs are enforced."""

    default_ttl: Minutes | None = None
    strategy: Strategy = "delete"
    sweep_interval_minutes: Minutes = 0.5
    sweep_limit: Annotated[int, Field(gt=0, le=100_000)] = 5000

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        return _without_nulls(given)


class SerdeSettings(Section):
    """Holds `[checkpointer.serde]`: which classes a stored value may come back as."""

    allowed_json_modules: _Classes = None
    allowed_msgpack_modules: _Classes = True
    """Where it is not set, LANGGRAPH_STRICT_MSGPACK decides. Null is the same as false."""
    pickle_fallback: bool = False


class CheckpointerSettings(Section):
    """Holds `[checkpointer]`."""

    backend: Literal["default"] = "default"
    ttl: TtlSettings = TtlSettings()
    serde: SerdeSettings = SerdeSettings()

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_backends(cls, given: Any) -> Any:
        given = _without_nulls(given)
        if isinstance(given, dict) and (keys := [key for key in _OF_OTHER_BACKENDS if key in given]):
            raise ValueError(
                f"Stepwell does not support {keys[0]!r}, since its recovery depends on its own checkpointer; "
                "remove the key, and bring the threads over with `stepwell import`"
            )
        return given
