"""What the `tool` decorator leaves on a function, for the gateway to find."""

import inspect
from dataclasses import dataclass
from typing import Any

_ATTRIBUTE = "__stepwell_tool__"


@dataclass(frozen=True, slots=True)
class ToolDeclaration:
    """Holds the options that the `tool` decorator was given."""

    effect: str
    description: str | None

    def attach(self, function: Any) -> Any:
        if (
            not inspect.isfunction(function)
            or inspect.isgeneratorfunction(function)
            or inspect.isasyncgenfunction(function)
        ):
            raise TypeError(f"@tool goes on a function that returns its result, not on {function!r:.80}")
        setattr(function, _ATTRIBUTE, self)
        return function

    @staticmethod
    def of(function: object) -> "ToolDeclaration | None":
        return getattr(function, _ATTRIBUTE, None)
