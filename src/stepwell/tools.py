"""Declares plain functions as tools, and gives hosted tools to a graph."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar, overload

from stepwell import Client
from stepwell._tools.declaration import ToolDeclaration
from stepwell._tools.interface import ToolContext, ToolError

__all__ = ["ToolContext", "ToolError", "hosted_tools", "tool"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Effect = Literal["read", "idempotent", "write"]


@overload
def tool(function: _Function, /) -> _Function: ...
@overload
def tool(*, effect: _Effect = "write", description: str | None = None) -> Callable[[_Function], _Function]: ...
def tool(function: Any = None, /, *, effect: _Effect = "write", description: str | None = None) -> Any:
    """Declare a function, sync or async, as a tool, which the gateway can also host.

    Inside a run it is journalled, limited and approved, whoever calls it. Outside one it is an ordinary function.
    The type hints give the schema, and the docstring the description. A parameter of type ToolContext is filled in by
    Stepwell, and hidden from the model. The config's `effect` and `description` override these.
    """
    if effect not in ("read", "idempotent", "write"):
        raise ValueError(f'effect cannot be {effect!r}; choose from "read", "idempotent" and "write"')

    def declare(function: Any) -> Any:
        return ToolDeclaration(function, effect, description).wrap()

    return declare if function is None else declare(function)


def hosted_tools(
    names: Iterable[str] | None = None,
    *,
    client: Client | None = None,
    user: str | None = None,
    secrets: Mapping[str, str] | None = None,
) -> list[Any]:
    """Return the gateway's tools, or those of them that are named, as LangChain tools.

    Inside a run, a call carries that run's identity and secrets. An agent that runs elsewhere calls through `client`,
    which is `Client()` unless given, as `user` and with `secrets`.
    """
    # Hosted tools import this module in the gateway, which must not load LangChain.
    from stepwell._tools.for_graphs import make_tools

    return list(make_tools([names] if isinstance(names, str) else names, client, user, secrets))
