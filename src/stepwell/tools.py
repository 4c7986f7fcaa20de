"""For writing tools that the gateway hosts, and for giving them to a graph."""

import importlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, overload

from stepwell import Client
from stepwell._tools.declaration import Declaration

__all__ = ["ToolContext", "ToolError", "hosted_tools", "tool"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Effect = Literal["read", "idempotent", "write"]


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Who calls a tool. The agent, the session and the run are empty for a call from outside a run."""

    tenant: str
    user: str
    agent: str
    session: str
    run_id: str
    idempotency_key: str
    secrets: Mapping[str, str] = field(repr=False)


class ToolError(Exception):
    """A failure whose message the model may read. A graph's own tool can raise it too.

    Args:
        retryable: Another try may work, and this one took no effect. It counts towards the tool's breaker.
        retry_after: The least number of seconds before that try.
        unknown: The call may have taken effect. A `write` then has an unknown outcome; any other tool is retryable.
    """

    def __init__(self, message: str, *, retryable: bool = False, retry_after: float = 0, unknown: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.unknown = unknown


@overload
def tool(function: _Function, /) -> _Function: ...
@overload
def tool(*, effect: _Effect = "write", description: str | None = None) -> Callable[[_Function], _Function]: ...
def tool(function: Any = None, /, *, effect: _Effect = "write", description: str | None = None) -> Any:
    """Let the gateway host a function, sync or async, which stays an ordinary function.

    The type hints give the schema, and the docstring the description. A parameter of type ToolContext is filled in by
    the gateway, and hidden from the model. The config's `effect` and `description` override these.
    """
    if effect not in ("read", "idempotent", "write"):
        raise ValueError(f'effect cannot be {effect!r}; choose from "read", "idempotent" and "write"')
    declaration = Declaration(effect, description)
    return declaration.attach if function is None else declaration.attach(function)


def hosted_tools(
    names: Iterable[str] | None = None,
    *,
    client: Client | None = None,
    user: str | None = None,
    secrets: Mapping[str, str] | None = None,
) -> list[Any]:
    """The gateway's tools, or those of them that are named, as LangChain tools.

    Inside a run, a call carries that run's identity and secrets. An agent that runs elsewhere calls through `client`,
    which is `Client()` unless given, as `user` and with `secrets`.
    """
    # The gateway imports this module, and must not load LangChain.
    for_graphs = importlib.import_module("stepwell._tools.for_graphs")
    return list(for_graphs.make_tools([names] if isinstance(names, str) else names, client, user, secrets))
