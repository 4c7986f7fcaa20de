"""Checks a tool's arguments against its JSON Schema, after the coercions that cannot change their meaning."""

import copy
import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind

from stepwell._tools.advice import FIT_THE_SCHEMA
from stepwell._wire import user_json
from stepwell.errors import InvalidArgument

_ROUNDS = 5
_MAX_DROPS = 50
_SHOWN_ERRORS = 5
_SHOWN_SCHEMA_CHARACTERS = 1200
_TYPES = {"integer": (int,), "number": (int, float), "boolean": (bool,), "array": (list,), "object": (dict,)}


class Schema:
    """Validates a tool's arguments, or another value, against one JSON Schema."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._schema = json.loads(text)
        # A schema can come from an MCP server: it must not make this process backtrack for ever.
        patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
        self._validator = jsonschema_rs.validator_for(
            self._schema, validate_formats=True, retriever=refuse_reference, pattern_options=patterns
        )

    def check(self, tool: str, given: Any) -> tuple[Any, str | None]:
        """Return the arguments to use, and what to tell the model if they are wrong."""
        arguments = {} if given is None else given
        if isinstance(arguments, str):
            arguments = _parsed(arguments or "{}", ["object"])
        if not isinstance(arguments, dict):
            return given, self._explain(tool, ["the arguments must be a JSON object"])
        if self._validator.is_valid(arguments):
            return arguments, None
        arguments = copy.deepcopy(arguments)
        for _ in range(_ROUNDS):
            if not (self._coerce(arguments) | self._drop_placeholders(arguments)):
                break
        problems = self.problems(arguments)
        return arguments, self._explain(tool, problems) if problems else None

    def problems(self, value: Any) -> list[str]:
        """Return the first few ways in which a value, as it is, does not fit."""
        return [_describe(error) for error in itertools.islice(self._validator.iter_errors(value), _SHOWN_ERRORS)]

    def _coerce(self, arguments: dict[str, Any]) -> bool:
        changed = False
        for error in _with_branches(list(self._validator.iter_errors(arguments))):
            if isinstance(error.kind, ValidationErrorKind.Type) and error.instance_path:
                wanted = error.kind.types
                holder, key = _place(arguments, error)
                old = holder[key]
                if type(old) is type(error.instance):
                    holder[key] = str(old) if type(old) is int and "string" in wanted else _parsed(old, wanted)
                    changed |= holder[key] is not old
        return changed

    def _drop_placeholders(self, arguments: dict[str, Any]) -> bool:
        """Remove an empty string or null where the schema has no room for one, and does not require a value."""
        errors = _with_branches(list(self._validator.iter_errors(arguments)))
        empty = (one for one in errors if one.instance in ("", None) and one.instance_path)
        changed = False
        for error in itertools.islice(empty, _MAX_DROPS):
            holder, key = _place(arguments, error)
            if isinstance(holder, dict) and key in holder:
                value = holder.pop(key)
                if self._requires(arguments, error):
                    holder[key] = value
                else:
                    changed = True
        return changed

    def _requires(self, arguments: dict[str, Any], error: ValidationError) -> bool:
        return any(
            isinstance(one.kind, ValidationErrorKind.Required)
            and [*one.instance_path, one.kind.property] == error.instance_path
            for one in _with_branches(self._validator.iter_errors(arguments))
        )

    def _explain(self, tool: str, problems: list[str]) -> str:
        valid = json.dumps(_without_prose(self._schema), ensure_ascii=False, separators=(",", ":"))
        if len(valid) > _SHOWN_SCHEMA_CHARACTERS:
            valid = f"its schema, with the parameters {', '.join(self._schema.get('properties', ()))}"[
                :_SHOWN_SCHEMA_CHARACTERS
            ]
        return f"Error: {tool} was not run: {'; '.join(problems)}. {FIT_THE_SCHEMA} {valid}"


@functools.lru_cache(maxsize=1024)
def schema_of(text: str) -> Schema:
    return Schema(text)


def refuse_reference(uri: str) -> NoReturn:
    """Replaces the validator's own retriever, with which a schema's `$ref` could read a file or fetch a URL."""
    raise ValueError("a schema may refer only to its own parts")


def _parsed(value: Any, wanted: Iterable[str]) -> Any:
    """Return the JSON value that a text holds, if that has a wanted type, and otherwise the value as it is.

    "01234" holds none.
    """
    if isinstance(value, str):
        try:
            parsed = user_json.parse("", value.lower() if value in ("True", "False") else value)
        except InvalidArgument:
            return value
        if any(type(parsed) in _TYPES.get(name, ()) for name in wanted):
            return parsed
    return value


def _with_branches(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    for error in errors:
        yield error
        if isinstance(error.kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
            yield from _with_branches(itertools.chain.from_iterable(error.kind.context))


def _place(arguments: Any, error: ValidationError) -> tuple[Any, Any]:
    """Return the list or dict that holds the value in error, and its index or key.

    A key of digits is reported as a number.
    """
    holder, key = None, None
    for part in error.instance_path:
        holder = arguments if holder is None else holder[key]
        key = str(part) if isinstance(holder, dict) else part
    return holder, key


def _describe(error: ValidationError) -> str:
    message = error.message if len(error.message) <= 200 else f"{error.message[:60]} ... {error.message[-130:]}"
    return f"{'.'.join(map(str, error.instance_path))}: {message}" if error.instance_path else message


def _without_prose(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_prose(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    prose = {key for key in ("title", "description") if isinstance(schema.get(key), str)}
    return {key: _without_prose(value) for key, value in schema.items() if key not in prose}
