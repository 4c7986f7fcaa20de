"""Turns a JSON Schema into the fields of a form, and what was typed in them into JSON."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from stepwell._wire import user_json
from stepwell.errors import InvalidArgument
from stepwell_observer.console import messages

Kind = Literal["text", "integer", "number", "choice", "json", "any"]

_KINDS: dict[str, Kind] = {"string": "text", "integer": "integer", "number": "number"}
_EXAMPLES = {"array": "[…]", "object": "{…}", "integer": "A whole number", "number": "A number", "string": ""}
_MAX_REFERENCES = 8


@dataclass(frozen=True, slots=True)
class Field:
    """Describes one control. One that is left empty sends nothing, so that the default holds."""

    name: str
    """The control's name in the form."""
    key: str
    kind: Kind
    required: bool
    description: str
    default: str
    example: str
    choices: dict[str, str]
    """The text of each choice, by its JSON."""

    def read(self, text: str) -> Any:
        if self.kind == "text":
            return text
        if self.kind == "any" and not text.lstrip().startswith(("{", "[", '"')):
            with contextlib.suppress(InvalidArgument):
                return user_json.parse(self.key, text)
            return text
        if self.kind in ("json", "any"):
            return user_json.parse(f"the field {self.key!r}", text)
        value = messages.parse(text)
        if self.kind == "choice" and text not in self.choices:
            raise InvalidArgument(f"{self.key!r} is {text!r:.80}; choose from: {', '.join(self.choices.values())}")
        if self.kind == "integer" and type(value) is not int:
            raise InvalidArgument(f"{self.key!r} is {text!r:.80}; write a whole number")
        if self.kind == "number" and (type(value) not in (int, float) or not abs(value) < float("inf")):
            raise InvalidArgument(f"{self.key!r} is {text!r:.80}; write a number")
        return value


class SchemaForm:
    """The fields for one JSON value, with an editor of raw JSON for whatever they cannot express."""

    def __init__(self, name: str, schema_json: str, defaults: Mapping[str, Any] | None = None) -> None:
        """`defaults` are values that hold for a key that is left out, in place of the schema's own."""
        self.name = name
        self._schema = schema = json.loads(schema_json)
        self._defaults = defaults or {}
        self.is_object = "properties" in schema or schema.get("type") == "object"
        required = {*schema.get("required", ())} - self._defaults.keys()
        self.fields = [self._field(key, one, key in required) for key, one in schema.get("properties", {}).items()]
        self._is_scalar = str(schema.get("type")) in _KINDS
        if self._is_scalar:
            self.fields = [self._field(name, schema, True)]

    def read(self, form: Mapping[str, str], *, is_partial: bool = False) -> str | None:
        """Return the value as JSON, or None if nothing was filled in. The fields go over the raw JSON's keys."""
        given = {one.key: one.read(form[one.name]) for one in self.fields if form.get(one.name, "").strip()}
        if raw := form.get(self.name, "").strip():
            value = user_json.parse(f"the {self.name}", raw)
            if not given:
                return raw
            if self._is_scalar or not isinstance(value, dict):
                raise InvalidArgument(f"the {self.name} is given twice; empty either its fields or its JSON")
            return json.dumps(value | given)
        if missing := [one.key for one in self.fields if one.required and one.key not in given and not is_partial]:
            raise InvalidArgument(f"the {self.name} needs {', '.join(map(repr, missing))}; fill that in")
        return json.dumps(given[self.name] if self._is_scalar else given) if given else None

    def _field(self, key: str, schema: Any, required: bool) -> Field:
        schema = self._plain(schema)
        kind = str(schema.get("type"))
        choices = [True, False] if kind == "boolean" else schema.get("enum", [])
        default = self._defaults.get(key, schema.get("default"))
        return Field(
            name=f"{self.name}.{key}",
            key=key,
            kind="choice" if choices else _KINDS.get(kind, "json" if kind in ("array", "object") else "any"),
            required=required,
            description=str(schema.get("description", "")),
            default="" if default is None else _shown(default),
            example=self._example(schema),
            choices={json.dumps(choice): _shown(choice) for choice in choices},
        )

    def _plain(self, schema: Any) -> dict[str, Any]:
        """Follow references, and take an optional value for the value itself."""
        for _ in range(_MAX_REFERENCES):
            match schema:
                case {"$ref": str(reference), **rest}:
                    schema = self._schema.get("$defs", {}).get(reference.rpartition("/")[2], {}) | rest
                case {"anyOf": [dict(only), {"type": "null"}] | [{"type": "null"}, dict(only)], **rest}:
                    schema = only | rest
                case {"const": only, **rest}:
                    schema = rest | {"enum": [only]}
                case _:
                    break
        return schema if isinstance(schema, dict) else {}

    def _example(self, schema: dict[str, Any]) -> str:
        if keys := schema.get("properties"):
            return "{" + ", ".join(f"{messages.dump(key)}: …" for key in keys) + "}"
        return _EXAMPLES.get(str(schema.get("type")), "Text, or JSON")


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else messages.dump(value)
