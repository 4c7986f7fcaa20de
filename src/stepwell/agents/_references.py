"""`${ID.field}` in a step's arguments, which stands for part of an earlier step's result."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from stepwell.agents._replies import as_text

_PATH = r"([\w-]+)((?:\.[\w-]+|\[\d+\])*)"
_REFERENCE = re.compile(rf"(?<!\$)\$\{{{_PATH}\}}")
_LOOSE = re.compile(rf"\$?\{{\{{\s*{_PATH}\s*\}}\}}|(?<!\$)\$\{{\s*{_PATH}\s*\}}|\A\${_PATH}\Z")


class Dangling(LookupError):
    """A result lacks the part that a reference names."""


def normalise(arguments: Any, ids: Collection[str], declared: Collection[str]) -> Any:
    """Respell `{{1.id}}`, `${step1.id}` and `$1.id`. A bare "$1" or "$1.50" is money unless the step depends on 1."""

    def respell(match: re.Match[str]) -> str:
        name, path = (group for group in match.groups() if group is not None)
        id = find_id(name, ids)
        is_money = "{" not in match[0] and re.fullmatch(r"\d+(\.\d+)?", name + path) and (path or id not in declared)
        return match[0] if id not in ids or is_money else f"${{{id}{path}}}"

    return _map_strings(arguments, lambda text: _LOOSE.sub(respell, text))


def find_id(name: str, ids: Collection[str]) -> str:
    """A model numbers a step 1, and then calls it "step_1"."""
    number = re.sub(r"(?i)^(step|task)[_-]?", "", name)
    return number if name not in ids and number in ids else name


def referred_to(arguments: Any) -> list[str]:
    found: list[str] = []
    _map_strings(arguments, lambda text: found.extend(match[1] for match in _REFERENCE.finditer(text)))
    return found


def resolve(arguments: Any, results: Mapping[str, Any]) -> Any:
    """A reference that is a whole string keeps its value's type. What a result holds is never read as a reference."""

    def fill(text: str) -> Any:
        if whole := _REFERENCE.fullmatch(text):
            return _look_up(whole, results)
        return "${".join(
            _REFERENCE.sub(lambda match: as_text(_look_up(match, results)), part) for part in text.split("$${")
        )

    return _map_strings(arguments, fill)


def _look_up(reference: re.Match[str], results: Mapping[str, Any]) -> Any:
    value = results[reference[1]]
    for index, key in enumerate(re.findall(r"[\w-]+", reference[2])):
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif index or key not in ("result", "output"):
            raise Dangling(f"{reference[0]} names nothing: the result of step {reference[1]} has no {key!r}")
    return value


def _map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
