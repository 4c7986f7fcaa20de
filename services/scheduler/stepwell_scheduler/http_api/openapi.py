"""Makes the OpenAPI document from the route table, the handlers' options, and the project's own routes."""

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from starlette.applications import Starlette
from starlette.schemas import BaseSchemaGenerator

from stepwell._config import Settings
from stepwell_scheduler.http_api.paths import part_of, public_name
from stepwell_scheduler.http_api.route_table import Handler, options_of

Json = dict[str, Any]

RESERVED_PATHS = {"/ok", "/metrics", "/docs", "/openapi.json"}
"""A route of the project takes the place of any of the API's but these."""

_PARAMETER = re.compile(r"\{(\w+)\}")
_SCHEMAS = "#/components/schemas/"
_ERROR = {
    "type": "object",
    "description": "Why a request was refused.",
    "properties": {
        "detail": {"type": "string", "description": "The cause and its fix, for people."},
        "code": {"type": "string", "description": "A stable name for the cause, such as SESSION_BUSY."},
    },
}
_RESPONSES = {
    "2XX": {"description": "Success."},
    "default": {
        "description": "A refusal.",
        "content": {"application/json": {"schema": {"$ref": f"{_SCHEMAS}api.Error"}}},
    },
}
_CREDENTIALS = {
    "securitySchemes": {
        "bearer": {"type": "http", "scheme": "bearer", "description": "An API key or a JWT."},
        "apiKey": {"type": "apiKey", "in": "header", "name": "x-api-key"},
    },
    "security": [{"bearer": []}, {"apiKey": []}],
}


class _OptionsSchema(GenerateJsonSchema):
    """Names each class of options in a way that no model of a project is named."""

    def normalize_name(self, name: str) -> str:
        short = re.sub(r"stepwell\w*\.(\w+\.)?|(?<![^.\[])_", "", name)
        return "api." + super().normalize_name(short).replace("__", ".")

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}


def make_spec(
    settings: Settings, version: str, served: Mapping[str, Handler], open_pages: Mapping[str, Any], project: Json
) -> Json:
    declared: Json = settings.auth.openapi or (_CREDENTIALS if settings.auth.secret else {})
    paths, schemas = _describe_routes(served)
    for path, page in open_pages.items():
        paths[path] = {"get": _operation("GET", path, page) | {"security": []}}
    is_project_open = declared and not settings.http.enable_custom_route_auth
    for path, item in project.get("paths", {}).items():
        for method, operation in item.items():
            if isinstance(operation, dict) and not (path in RESERVED_PATHS and method in paths.get(path, ())):
                defaults: Json = {"tags": ["Project"]} | ({"security": []} if is_project_open else {})
                paths.setdefault(path, {})[method] = defaults | operation
    for path, methods in declared.get("paths", {}).items():
        for method, security in methods.items():
            paths.get(path, {}).get(method.lower(), {})["security"] = security
    components = project.get("components", {})
    schemes = declared.get("securitySchemes") or declared.get("security_schemes") or {}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Stepwell", "version": version} | project.get("info", {}),
        "servers": [{"url": settings.http.mount_prefix or "/"}],
        "security": declared.get("security", []),
        "paths": paths,
        "components": components
        | {
            "schemas": components.get("schemas", {}) | schemas | {"api.Error": _ERROR},
            "securitySchemes": components.get("securitySchemes", {}) | schemes,
        },
    }


def describe_app(app: Starlette) -> Json:
    """Give the OpenAPI document of a project's app. FastAPI makes its own, and Starlette reads docstrings."""
    if hasattr(app, "openapi"):
        spec = dict(app.openapi())
        if spec["info"]["title"] == "FastAPI":
            del spec["info"]
        return spec
    generator, paths = BaseSchemaGenerator(), dict[str, Json]()
    for path, method, endpoint in generator.get_endpoints(app.routes):
        operation = {"summary": _summary(endpoint), "parameters": _path_parameters(path)}
        # Prose is seldom an operation in YAML, and may be no YAML at all.
        with contextlib.suppress(Exception):
            written = generator.parse_docstring(endpoint)
            operation |= written if {"responses", "summary", "description"} & written.keys() else {}
        paths.setdefault(path, {})[method] = operation
    return {"paths": paths}


def _describe_routes(served: Mapping[str, Handler]) -> tuple[dict[str, Json], Json]:
    kinds = dict.fromkeys(map(options_of, served.values()))
    references, definitions = models_json_schema(
        [(kind, "validation") for kind in kinds], ref_template=_SCHEMAS + "{model}", schema_generator=_OptionsSchema
    )
    paths, schemas = dict[str, Json](), definitions["$defs"]
    for route, handler in served.items():
        method, path = _PARAMETER.sub(lambda match: f"{{{public_name(match[1])}}}", route).split()
        operation = paths.setdefault(path, {})[method.lower()] = _operation(method, path, handler)
        reference = references[options_of(handler), "validation"]
        options = schemas[reference["$ref"].removeprefix(_SCHEMAS)]
        required = options.get("required", [])
        # Each route reads its options from both places.
        if method in ("GET", "DELETE"):
            operation["parameters"] += [
                {"name": name, "in": "query", "required": name in required, "schema": schema}
                for name, schema in options.get("properties", {}).items()
            ]
        elif options.get("properties") != {}:
            content = {"application/json": {"schema": options.get("properties", {}).get("body", reference)}}
            operation["requestBody"] = {"required": bool(required), "content": content}
    return paths, schemas


def _operation(method: str, path: str, handler: Callable[..., Any]) -> Json:
    return {
        "operationId": "_".join(re.findall(r"\w+", f"{method.lower()} {path}")),
        "summary": _summary(handler),
        "tags": [(part_of(path) or "meta").replace("_", " ").capitalize()],
        "parameters": _path_parameters(path),
        "responses": _RESPONSES,
    }


def _summary(handler: Callable[..., Any]) -> str:
    name = getattr(handler, "__name__", "").replace("_", " ").strip().capitalize()
    return (inspect.getdoc(handler) or name).partition("\n")[0]


def _path_parameters(path: str) -> list[Json]:
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in _PARAMETER.findall(path)
    ]
