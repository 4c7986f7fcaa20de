"""Python functions as tools."""

import asyncio
import contextvars
import functools
import inspect
import json
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, get_args, get_type_hints

import pydantic
import structlog
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from stepwell._config.project import import_place
from stepwell._tools.declaration import ToolDeclaration
from stepwell._tools.failures import classify
from stepwell._tools.interface import ToolContext, ToolError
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


class _SchemaWithoutTitles(GenerateJsonSchema):
    """Generates a JSON Schema whose fields have no titles."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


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
        self._context_parameters: list[str] = []
        try:
            self._model = self._read_signature()
            schema = self._model.model_json_schema(schema_generator=_SchemaWithoutTitles)
        except (NameError, TypeError, pydantic.PydanticUserError) as error:
            raise ConfigError(f"{owner}: its signature gives no schema: {str(error).splitlines()[0]:.300}") from None
        del schema["title"]
        description = declaration.description or inspect.getdoc(self._function) or ""
        self.definition = ToolDefinition(name, description, schema, declaration.effect)

    def _read_signature(self) -> type[pydantic.BaseModel]:
        hints = get_type_hints(self._function, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self._function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the parameter {name} cannot be passed by name")
            hint = hints.get(name, Any)
            if ToolContext in (hint, *get_args(hint)):
                self._context_parameters.append(name)
            else:
                # The prefix lets a parameter be called `schema`, `model_config` or `_id`.
                fields[f"p_{name}"] = (hint, ... if parameter.default is parameter.empty else parameter.default)
        config = pydantic.ConfigDict(extra="forbid", alias_generator=lambda field: field.removeprefix("p_"))
        return pydantic.create_model("Arguments", __config__=config, **fields)

    async def call(self, arguments: dict[str, Any], context: ToolContext) -> str:
        try:
            values = {
                field.removeprefix("p_"): value
                for field, value in self._model.model_validate_json(json.dumps(arguments))
            }
        except pydantic.ValidationError as error:
            problems = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
            raise ToolError(f"the arguments are invalid: {'; '.join(problems)}") from None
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
