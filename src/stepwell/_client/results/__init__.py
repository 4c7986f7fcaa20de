"""The classes that the SDK returns.

Each class mirrors the message or enum of its name in `protos/`, which explains its fields.

An enum field is None when it is unspecified, or holds a value that is newer than this SDK.
"""

from enum import StrEnum


class NamedEnum(StrEnum):
    """Gives each member of a string enum its own name as its value, so that `run.state == "PAUSED"` holds."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name
