"""Reads stepwell.toml or langgraph.json into settings, and says in one line what is wrong with it."""

import difflib
import json
import os
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import NoneType
from typing import Any, get_args

import structlog
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import SettingsError

from stepwell._config.settings import Settings
from stepwell._config.syntax import explain_syntax_error, find_hidden_character
from stepwell.errors import ConfigError

log = structlog.get_logger()

_SAME_TABLES = {"auth", "checkpointer", "store"}
"""These are written alike in both files."""
_READ_KEYS = {"graphs", "env", "dependencies", *_SAME_TABLES}
_SERVER_KEYS = {"http", "webhooks", "encryption", "ui", "ui_config"}
_TABLES = {"http": ("cors_origins", "cors", "allow_origins"), "webhooks": ("allowed_hosts", "url", "allowed_domains")}
"""For each table that both files have: Stepwell's key, and the path of the same setting in langgraph.json."""
_WARNED = "_STEPWELL_WARNED"
_BUILD_KEYS = {
    *("$schema", "api_version", "base_image", "dockerfile_lines", "image_distro", "keep_pkg_tools"),
    *("node_version", "pip_config_file", "pip_installer", "python_version", "source"),
}


def find_config(folder: Path) -> Path | None:
    return next((path for name in ("stepwell.toml", "langgraph.json") if (path := folder / name).is_file()), None)


def load_settings(path: Path | None = None) -> Settings:
    """Read the given file, else the one in the current folder, else the environment alone."""
    path = path or find_config(Path.cwd())
    values = _read(path) if path else {}
    try:
        return Settings(**values)
    except ValidationError as error:
        source = path if path and _is_from_file(error) else "the environment"
        raise ConfigError(f"{source}: {_explain(error)}") from None
    except SettingsError as error:
        raise ConfigError(f"the environment: {error}; a table or a list in a STEPWELL_ variable is JSON") from None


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
    base = _from_langgraph(langgraph_json, _parse(langgraph_json))
    merged = {name: base["agents"].get(name, {}) | agents.get(name, {}) for name in base["agents"] | agents}
    shared = base.keys() & {*_TABLES, *_SAME_TABLES}
    tables = {key: base[key] | values[key] for key in shared if isinstance(values.get(key), dict)}
    return base | values | tables | {"agents": merged}


def _from_langgraph(path: Path, values: dict[str, Any]) -> dict[str, Any]:
    known = _READ_KEYS | _SERVER_KEYS | _BUILD_KEYS
    if unknown := [key for key in values if key not in known]:
        raise ConfigError(f"{path}: {_unknown_key(unknown[:1], known)}")
    server = {key: values[key] for key in sorted(_SERVER_KEYS) if values.get(key)}
    tables = {
        table: {key: found} for table, (key, *place) in _TABLES.items() if (found := _take(server, table, *place))
    }
    tables |= {key: values[key] for key in _SAME_TABLES if values.get(key)}
    # The services that `stepwell dev` starts inherit the mark, and so do not say it again.
    if (ignored := list(_paths(server))) and os.environ.get(_WARNED) != (mark := f"{path.resolve()} {ignored}"):
        os.environ[_WARNED] = mark
        log.warning("these keys configure LangGraph's own server, and have no effect", file=str(path), keys=ignored)
    graphs, dependencies = values.get("graphs"), values.get("dependencies") or []
    if not isinstance(graphs, dict):
        raise ConfigError(f"""{path}: 'graphs' must be an object, such as {{"agent": "./agent.py:graph"}}""")
    if not isinstance(dependencies, list):
        raise ConfigError(f"""{path}: 'dependencies' must be a list, such as ["."]""")
    return tables | {
        "agents": {name: _agent(entry) for name, entry in graphs.items()},
        "env": values.get("env"),
        "import_paths": [],
        "dependencies": [".", *(entry for entry in map(str, dependencies) if os.path.isdir(path.parent / entry))],  # noqa: PTH112
    }


def _agent(entry: Any) -> dict[str, Any]:
    if isinstance(entry, dict):
        return {"graph": entry.get("path"), "description": entry.get("description")}
    return {"graph": entry}


def _take(server: dict[str, Any], section: str, group: str, key: str) -> Any:
    """Remove a list of hosts that Stepwell has a setting for. It has none that admits every host."""
    holder = server[section].get(group) if isinstance(server.get(section), dict) else None
    return holder.pop(key) if isinstance(holder, dict) and holder.get(key, ["*"]) != ["*"] else None


def _paths(table: dict[str, Any], above: str = "") -> Iterator[str]:
    for key, value in table.items():
        nested = isinstance(value, dict) and (above + key in _TABLES or above.count(".") == 1)
        yield from _paths(value, f"{above}{key}.") if nested else [above + key]


def _cause(error: ValidationError) -> ErrorDetails:
    problems = error.errors()
    # A misspelt key also makes the right one missing, and the misspelling is the cause.
    return next((one for one in problems if one["type"] == "extra_forbidden"), problems[0])


def _is_from_file(error: ValidationError) -> bool:
    variable = "STEPWELL_" + "__".join(map(str, _cause(error)["loc"]))
    return not any(value and name.upper() == variable.upper() for name, value in os.environ.items())


def _explain(error: ValidationError) -> str:
    problem = _cause(error)
    location = [str(part) for part in problem["loc"]]
    if location == ["env", "str"]:
        return "env: it should be the path of a .env file, or a table of strings"
    if problem["type"] in ("model_type", "dict_type"):
        return f"{'.'.join(location)}: it should be a table, not {problem['input']!r:.80}"
    if problem["type"] == "extra_forbidden":
        return _unknown_key(location, _section_at(location[:-1]).model_fields)
    if problem["type"] == "missing":
        return f"{'.'.join(location)} is missing; add it"
    if problem["type"] == "value_error":
        return f"{'.'.join(location)}: {problem['ctx']['error']}"
    return f"{'.'.join(location)}: {problem['msg'].replace('Input should', 'it should')}, not {problem['input']!r:.80}"


def _section_at(location: list[str]) -> type[BaseModel]:
    section: Any = Settings
    for part in location:
        section = get_args(section)[1] if get_args(section) else section.model_fields[part].annotation
        if NoneType in get_args(section):
            section = get_args(section)[0]
    return section  # type: ignore[no-any-return]


def _unknown_key(location: list[str], known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(location[-1].lower(), list(known), n=1, cutoff=0)[0]
    return f"unknown key {'.'.join(location)!r}; did you mean {nearest!r}?"
