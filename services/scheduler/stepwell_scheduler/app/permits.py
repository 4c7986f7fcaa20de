"""Which things a caller may reach, as the project's `on` handlers or their owners decide it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stepwell._wire.search import contains


@dataclass(frozen=True, slots=True)
class Permit:
    """Admits the threads, assistants or crons that have this owner and pass this filter. The default admits all."""

    owner: str = ""
    """Where no handler has a say, an end user reaches only its own things."""
    filter: Mapping[str, Any] = field(default_factory=dict)
    """What a handler asks of their metadata, with the operators `$eq`, `$contains`, `$or` and `$and`."""

    def admits(self, owner: str, metadata: Mapping[str, Any]) -> bool:
        return self.owner in ("", owner) and _passes(metadata, self.filter)

    @property
    def required(self) -> dict[str, Any]:
        """Give metadata that all that it admits contains, for an index to narrow a search by."""
        return _required(self.filter)

    @property
    def alternatives(self) -> list[dict[str, Any]]:
        """Give metadata of which all that it admits contains one, if its filter has an `$or`."""
        return [_required(one) for one in self.filter.get("$or", ())]

    @property
    def is_just_required(self) -> bool:
        """Say whether the filter admits all metadata that contains `required`."""
        return all(
            key not in ("$or", "$and")
            and len(operations := _operations(condition)) == 1
            and (operations[0][0] == "$contains" or not isinstance(operations[0][1], dict | list))
            for key, condition in self.filter.items()
        )


def check_filter(wanted: Any) -> None:
    """Raises ValueError for what is no filter, since a mistake in one must not admit anything."""
    if not isinstance(wanted, dict):
        raise ValueError(f"a filter is a dict, not {wanted!r:.80}")
    for key, condition in wanted.items():
        if key in ("$or", "$and"):
            if not (isinstance(condition, list) and condition):
                raise ValueError(f"{key} takes a list of filters")
            for one in condition:
                check_filter(one)
        elif key.startswith("$"):
            raise ValueError(f"{key!r:.80} joins no filters; $or and $and do")
        elif isinstance(condition, dict) and not (condition and condition.keys() <= {"$eq", "$contains"}):
            raise ValueError(f"the condition on {key!r:.80} is not a value, nor one with $eq or $contains")


def _passes(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    for key, condition in wanted.items():
        if key in ("$or", "$and"):
            holds = (any if key == "$or" else all)(_passes(metadata, one) for one in condition)
        else:
            holds = key in metadata and all(
                contains(metadata[key], value) and (operator == "$contains" or metadata[key] == value)
                for operator, value in _operations(condition)
            )
        if not holds:
            return False
    return True


def _required(wanted: Mapping[str, Any]) -> dict[str, Any]:
    required = {key: _operations(one)[0][1] for key, one in wanted.items() if key not in ("$or", "$and")}
    for one in wanted.get("$and", ()):
        required |= _required(one)
    return required


def _operations(condition: Any) -> list[tuple[str, Any]]:
    """Give each operator of a key's condition, with what the key's value must contain."""
    if not isinstance(condition, dict):
        return [("$eq", condition)]
    return [
        (operator, [value] if operator == "$contains" and not isinstance(value, list) else value)
        for operator, value in condition.items()
    ]
