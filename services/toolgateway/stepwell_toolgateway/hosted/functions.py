"""Python functions as tools."""

import asyncio
import contextvars
import functools
import inspect
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import structlog
from pydantic_core import to_json

from stepwell._config.project import import_place
from stepwell._tools.declaration import ToolDeclaration
from stepwell._tools.failures import classify
from stepwell._tools.interface import ToolContext, ToolError
from stepwell._tools.parameters import NO_SCHEMA, Parameters
from stepwell.errors import ConfigError
from stepwell_toolgateway.hosted.definitions import ToolDefinition

log = structlog.get_logger()

_MAX_THREADS = 1024


class ToolThreadPool:
    """Runs sync tools on threads."""

    def __init__(self, closing: asyncio.Event) -> None:
        self._closing = closing
        self._pool = ThreadPoolExecutor(_MAX_THREADS, "tool")

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def run(self, work: Callable[[], Any]) -> Any:
        """Run work on a thread.

        A thread cannot be cancelled, so this outlasts a cancellation, and gives what really happened.
        """
        thread = self._pool.submit(contextvars.copy_context().run, work)
        ended = asyncio.wrap_future(thread)
        while not ended.done():
            try:
                await asyncio.wait([ended])
            except asyncio.CancelledError:
                if thread.cancel() or self._closing.is_set():
                    ended.cancel()
                    raise
        return ended.result()


class PythonTool:
    """Imports a function that `@tool` has declared, derives its schema from its signature, and calls it."""

    def __init__(self, name: str, place: str, root: Path, threads: ToolThreadPool) -> None:
        owner = f"tool {name!r}"
        module, attribute = import_place(owner, place, root)
        if not hasattr(module, attribute):
            raise ConfigError(f"{owner}: {place.rpartition(':')[0]} has no {attribute!r}")
        self._function = getattr(module, attribute)
        if not (declaration := ToolDeclaration.of(self._function)):
            raise ConfigError(f"{owner}: {place} is not a Stepwell tool; decorate a function with stepwell.tools.tool")
        self._threads = threads
        try:
            self._context_parameters = declaration.context_parameters
            self._parameters = Parameters(self._function, self._context_parameters)
        except NO_SCHEMA as error:
            raise ConfigError(f"{owner}: its signature gives no schema: {str(error).splitlines()[0]:.300}") from None
        # A scheduler in the same process would take the call for a graph's. The project's own decorators stay.
        if getattr(self._function, "__wrapped__", None) is declaration.function:
            self._function = declaration.function
        description = declaration.description or inspect.getdoc(self._function) or ""
        self.definition = ToolDefinition(name, description, self._parameters.schema, declaration.effect)

    async def call(self, arguments: dict[str, Any], context: ToolContext) -> str:
        values = self._parameters.parse(arguments)
        work = functools.partial(self._function, **values, **dict.fromkeys(self._context_parameters, context))
        try:
            result = work() if inspect.iscoroutinefunction(self._function) else await self._threads.run(work)
            result = await result if inspect.isawaitable(result) else result
        except ToolError:
            raise
        except (Exception, SystemExit) as error:
            # The message is left out of the log, since it can quote a secret.
            log.warning(
                "a tool raised an error",
                tool=self.definition.name,
                error=type(error).__name__,
                at=_source_line_of(error),
            )
            raise classify(error) from None
        return _as_text(result)


def _source_line_of(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{frame.filename}:{frame.lineno}"


def _as_text(result: object) -> str:
    try:
        return result if isinstance(result, str) else to_json(result, fallback=str).decode()
    except ValueError:
        return repr(result)
