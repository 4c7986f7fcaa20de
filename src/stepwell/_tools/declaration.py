"""What the `tool` decorator makes of a function, for the gateway to host and for a scheduler to intercept."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, get_args, get_type_hints

from stepwell._tools.interface import ToolContext

_ATTRIBUTE = "__stepwell_tool__"

DECLARED_NAMES: set[str] = set()
"""The names of the functions that this process has decorated."""
INTERCEPTORS: list[Callable[["ToolDeclaration", tuple[Any, ...], dict[str, Any]], Any]] = []
"""In a scheduler, this holds what is called in the function's place. For an async function it gives an awaitable."""


class ToolDeclaration:
    """A function that the `tool` decorator was put on, with the decorator's options."""

    def __init__(self, function: Any, effect: Literal["read", "idempotent", "write"], description: str | None) -> None:
        if (
            not inspect.isfunction(function)
            or inspect.isgeneratorfunction(function)
            or inspect.isasyncgenfunction(function)
        ):
            raise TypeError(f"@tool goes on a function that returns its result, not on {function!r:.80}")
        self.function = function
        self.effect = effect
        self.description = description

    @functools.cached_property
    def context_parameters(self) -> list[str]:
        """The parameters of type ToolContext. Raises NameError while a type hint cannot be resolved."""
        hints = get_type_hints(self.function, include_extras=True)
        return [name for name, hint in hints.items() if name != "return" and ToolContext in (hint, *get_args(hint))]

    def wrap(self) -> Callable[..., Any]:
        """Give the function that takes the decorated one's place."""

        def call(*args: Any, **options: Any) -> Any:
            return INTERCEPTORS[-1](self, args, options) if INTERCEPTORS else self.function(*args, **options)

        async def acall(*args: Any, **options: Any) -> Any:
            return await call(*args, **options)

        wrapper: Any = functools.wraps(self.function)(acall if inspect.iscoroutinefunction(self.function) else call)
        # A framework shows the model a function's signature, and the model must not say who is calling.
        with contextlib.suppress(NameError):
            if self.context_parameters:
                wrapper.__signature__ = without(inspect.signature(self.function), self.context_parameters)
        setattr(wrapper, _ATTRIBUTE, self)
        DECLARED_NAMES.add(self.function.__name__)
        return wrapper  # type: ignore[no-any-return]

    @staticmethod
    def of(function: object) -> "ToolDeclaration | None":
        return getattr(function, _ATTRIBUTE, None)


def without(signature: inspect.Signature, names: list[str]) -> inspect.Signature:
    return signature.replace(parameters=[one for one in signature.parameters.values() if one.name not in names])
