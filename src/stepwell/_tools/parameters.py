"""A function's parameters as a JSON Schema, and JSON arguments as the values that its type hints ask for."""

import inspect
import json
from collections.abc import Callable, Collection
from typing import Any, get_type_hints

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from stepwell._tools.interface import ToolError

NO_SCHEMA = (NameError, TypeError, pydantic.PydanticUserError)
"""What `Parameters` raises for a signature that JSON cannot describe."""


class _SchemaWithoutTitles(GenerateJsonSchema):
    """Generates a JSON Schema whose fields have no titles."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Parameters:
    """The parameters of a function that a model fills in, which are all but the `hidden` ones."""

    def __init__(self, function: Callable[..., Any], hidden: Collection[str]) -> None:
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the parameter {name} cannot be passed by name")
            if name not in hidden:
                default = ... if parameter.default is parameter.empty else parameter.default
                # The prefix lets a parameter be called `schema`, `model_config` or `_id`.
                fields[f"p_{name}"] = (hints.get(name, Any), default)
        config = pydantic.ConfigDict(extra="forbid", alias_generator=lambda field: field.removeprefix("p_"))
        self._model = pydantic.create_model("Arguments", __config__=config, **fields)
        self.schema: dict[str, Any] = self._model.model_json_schema(schema_generator=_SchemaWithoutTitles)
        del self.schema["title"]

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Give a value for each parameter. Raises ToolError."""
        try:
            parsed = self._model.model_validate_json(json.dumps(arguments))
        except pydantic.ValidationError as error:
            problems = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
            raise ToolError(f"the arguments are invalid: {'; '.join(problems)}") from None
        return {field.removeprefix("p_"): value for field, value in parsed}
