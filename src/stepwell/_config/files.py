"""Reads stepwell.toml or langgraph.json into settings, and says in one line what is wrong with it."""

import difflib
import json
import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from types import NoneType
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import SettingsError

from stepwell._config.langgraph_webhooks import LangGraphWebhooks
from stepwell._config.settings import Settings
from stepwell._config.syntax import explain_syntax_error, find_hidden_character
from stepwell.errors import ConfigError

_SAME_TABLES = {"auth", "checkpointer", "http", "store"}
"""These are written alike in both files."""
_READ_KEYS = {"graphs", "env", "dependencies", "webhooks", *_SAME_TABLES}
_BUILD_KEYS = {
    *("$schema", "_INTERNAL_docker_tag", "api_version", "base_image", "dockerfile_lines", "image_distro"),
    *("keep_pkg_tools", "node_version", "pip_config_file", "pip_installer", "project_root", "python_version"),
    *("source", "ui_config"),
}
_UNSUPPORTED_KEYS = {
    "encryption": "its handlers would not run, so encrypt the disks of Redis and of the database",
    "priority": "give a run its priority as you submit it",
    "ui": "bundle the components into your front end",
}
"""For each key of langgraph.json that would change what a server does: what to do in its place."""


def find_config(folder: Path) -> Path | None:
    return next((path for name in ("stepwell.toml", "langgraph.json") if (path := folder / name).is_file()), None)


def load_settings(path: Path | None = None) -> Settings:
    """Read the given file, else the one in the current folder, else the environment alone."""
    path = path or find_config(Path.cwd())
    try:
        values = _read(path) if path else {}
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply; flatten it") from None
    try:
        return Settings(**values)
    except ValidationError as error:
        source = path if path and _is_from_file(error) else "the environment"
        raise ConfigError(f"{source}: {_explain(error)}") from None
    except SettingsError as error:
        raise ConfigError(f"the environment: {error}; a table or a list in a STEPWELL_ variable is JSON") from None
    except RecursionError:
        raise ConfigError("the environment: a STEPWELL_ variable is nested too deeply; flatten it") from None


def _read(path: Path) -> dict[str, Any]:
    folder = path.resolve().parent
    values = _parse(path)
    if path.suffix.lower() == ".json":
        values = _from_langgraph(path, values)
    elif (sibling := folder / "langgraph.json").is_file():
        values = _merge_with_langgraph_json(sibling, values)
    # BaseSettings would take these for its own arguments.
    if reserved := [key for key in values if key.startswith("_")]:
        raise ConfigError(f"{path}: {_unknown_key(reserved[:1], Settings.model_fields)}")
    match values:
        case {"auth": {"jwt": {"secret": _}}}:
            raise ConfigError(f"{path}: whoever reads this file could forge tokens; set STEPWELL_AUTH__JWT__SECRET")
    return values | {"root": folder / str(values.get("root", "."))}


def _parse(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}; check --config") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is malformed: {explain_syntax_error(text, error)}") from None
    if hidden := find_hidden_character(text, values):
        raise ConfigError(f"{path}: {hidden}")
    if not isinstance(values, dict):
        raise ConfigError(f'{path} must hold an object, such as {{"graphs": {{"agent": "./agent.py:graph"}}}}')
    return values


def _merge_with_langgraph_json(langgraph_json: Path, values: dict[str, Any]) -> dict[str, Any]:
    """Add the policies of a stepwell.toml that names no graph to the graphs of the langgraph.json beside it."""
    agents = values.get("agents", {})
    if not isinstance(agents, dict) or any(not isinstance(one, dict) or "graph" in one for one in agents.values()):
        return values
    return dict(_laid_over(_from_langgraph(langgraph_json, _parse(langgraph_json)), values))


def _laid_over(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _laid_over(base.get(key), value) for key, value in over.items()}
    return over


def _from_langgraph(path: Path, values: dict[str, Any]) -> dict[str, Any]:
    known = {*_READ_KEYS, *_BUILD_KEYS, *_UNSUPPORTED_KEYS}
    if unknown := [key for key in values if key not in known]:
        raise ConfigError(f"{path}: {_unknown_key(unknown[:1], known)}")
    tables = {key: values[key] for key in _SAME_TABLES if values.get(key)}
    tables |= {key: _without_nulls(tables[key]) for key in ("http", "store") if key in tables}
    if webhooks := values.get("webhooks"):
        tables["webhooks"] = _webhooks(path, _without_nulls(webhooks))
    serves_no_ui = isinstance(http := tables.get("http"), dict) and http.get("disable_ui") is True
    for key, advice in _UNSUPPORTED_KEYS.items():
        if values.get(key) and not (key == "ui" and serves_no_ui):
            raise ConfigError(f"{path}: Stepwell does not support {key!r}; {advice}, and remove the key")
    graphs, dependencies = values.get("graphs"), values.get("dependencies") or []
    if not isinstance(graphs, dict):
        raise ConfigError(f"""{path}: 'graphs' must be an object, such as {{"agent": "./agent.py:graph"}}""")
    if not isinstance(dependencies, list):
        raise ConfigError(f"""{path}: 'dependencies' must be a list, such as ["."]""")
    return tables | {
        "agents": {name: _agent(path, name, entry) for name, entry in graphs.items()},
        "env": values.get("env"),
        "import_paths": [],
        "dependencies": [".", *(entry for entry in map(str, dependencies) if os.path.isdir(path.parent / entry))],  # noqa: PTH112
    }


def _agent(path: Path, name: str, entry: Any) -> dict[str, Any]:
    if not isinstance(entry, dict):
        return {"graph": entry}
    if unknown := [key for key in entry if key not in ("path", "description")]:
        raise ConfigError(f"{path}: {_unknown_key(['graphs', name, unknown[0]], ('path', 'description'))}")
    return {"graph": entry.get("path"), "description": entry.get("description")}


def _webhooks(path: Path, section: Any) -> dict[str, Any]:
    try:
        return LangGraphWebhooks.model_validate({"webhooks": section}).as_settings()
    except ValidationError as error:
        raise ConfigError(f"{path}: {_explain(error, LangGraphWebhooks)}") from None


def _without_nulls(value: Any) -> Any:
    """In these sections, null is the same as absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(one) for key, one in value.items() if one is not None}
    return value


def _cause(error: ValidationError) -> ErrorDetails:
    problems = error.errors()
    # A misspelt key also makes the right one missing, and the misspelling is the cause.
    return next((one for one in problems if one["type"] == "extra_forbidden"), problems[0])


def _is_from_file(error: ValidationError) -> bool:
    variable = "STEPWELL_" + "__".join(map(str, _cause(error)["loc"]))
    return not any(value and name.upper() == variable.upper() for name, value in os.environ.items())


def _explain(error: ValidationError, root: type[BaseModel] = Settings) -> str:
    problem = _cause(error)
    location = [str(part) for part in problem["loc"]]
    if location == ["env", "str"]:
        return "env: it should be the path of a .env file, or a table of strings"
    key = ".".join(part if part.isprintable() else repr(part) for part in location)
    if problem["type"] in ("model_type", "dict_type"):
        return f"{key}: it should be a table, not {problem['input']!r:.80}"
    if problem["type"] == "extra_forbidden":
        return _unknown_key(location, _section_at(root, location[:-1]).model_fields)
    if problem["type"] == "missing":
        return f"{key} is missing; add it"
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}"
    return f"{key}: {problem['msg'].replace('Input should', 'it should')}, not {problem['input']!r:.80}"


def _section_at(root: type[BaseModel], location: list[str]) -> type[BaseModel]:
    section: Any = root
    for part in location:
        section = get_args(section)[1] if get_args(section) else section.model_fields[part].annotation
        if NoneType in get_args(section):
            section = get_args(section)[0]
    return section  # type: ignore[no-any-return]


def _unknown_key(location: list[str], known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(location[-1].lower(), list(known), n=1, cutoff=0)[0]
    return f"unknown key {'.'.join(location)!r}; did you mean {nearest!r}?"
