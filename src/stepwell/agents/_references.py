"""`${ID.field}` in a step's arguments, which stands for part of an earlier step's result."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from stepwell.agents._replies import UnusableReply, as_text

_PATH = r"([\w-]+)((?:\.[\w-]+|\[\d+\])*)"
_REFERENCE = re.compile(rf"\$\{{{_PATH}\}}")
_OPENING = re.compile(rf"(?P<escape>\$)?\$\{{(?:{_PATH}\}})?")
_LOOSE_PATH = rf"\s*(?:steps\.)?{_PATH}\s*"
_LOOSE = re.compile(rf"\$?\{{\{{{_LOOSE_PATH}\}}\}}|(?<!\$)\$\{{{_LOOSE_PATH}\}}|\A\${_PATH}\Z")
_UNREADABLE = re.compile(rf"(?<!\$)\$\{{(?!{_PATH}\}})|(?<!\$)\{{\s*(?:steps?[._]?)?\d+(?:\.[^\W\d]|\[)")


class DanglingReference(LookupError):
    """Reports that a result lacks the part that a reference names."""


def normalise(arguments: Any, ids: Collection[str], declared: Collection[str]) -> Any:
    """Respell `{{1.id}}`, `${step1.id}` and `$1.id`. A bare "$1" or "$1.50" is money unless the step depends on 1.

    What is meant as a reference and is none is refused, or the tool would get it as text.
    """

    def respell(match: re.Match[str]) -> str:
        name, path = (group for group in match.groups() if group is not None)
        id = find_id(name, ids)
        is_money = "{" not in match[0] and re.fullmatch(r"\d+(\.\d+)?", name + path) and (path or id not in declared)
        return match[0] if id not in ids or is_money else f"${{{id}{path}}}"

    def read(text: str) -> str:
        if unreadable := _UNREADABLE.search(text := _LOOSE.sub(respell, text)):
            raise UnusableReply(
                f"{text[unreadable.start() :][:60]!r} is no reference. One holds a step's id, keys and indexes alone, "
                'as in "${1.items.0.id}", and a literal "${" is written "$${"'
            )
        return text

    return _map_strings(arguments, read)


def find_id(name: str, ids: Collection[str]) -> str:
    """Return the id that a name means. A model numbers a step 1 and then calls it "step_1", or the other way round."""
    alike = [id for id in ids if _number(id) == _number(name)]
    return alike[0] if len(alike) == 1 else name


def referred_to(arguments: Any, ids: Collection[str]) -> list[str]:
    """Return the ids of the steps that the arguments refer to. `$${1.total}` is an amount of dollars, and no escape."""
    found: list[re.Match[str]] = []
    _map_strings(arguments, lambda text: found.extend(_OPENING.finditer(text)))
    return [one[2] for one in found if not one["escape"] or (one[3] and one[2] in ids)]


def resolve(arguments: Any, results: Mapping[str, Any]) -> Any:
    """Replace each reference with its value.

    A reference that is a whole string keeps its value's type. What a result holds is never read as a reference.
    """

    def spell(match: re.Match[str]) -> str:
        escape, id, path = match.groups("")
        return escape + as_text(_look_up(results, id, path)) if id in results else match[0].removeprefix(escape)

    def fill(text: str) -> Any:
        whole = _REFERENCE.fullmatch(text)
        return _look_up(results, whole[1], whole[2]) if whole else _OPENING.sub(spell, text)

    return _map_strings(arguments, fill)


def _number(id: str) -> str:
    return re.sub(r"(?i)^(step|task)[_-]?", "", id)


def _look_up(results: Mapping[str, Any], id: str, path: str) -> Any:
    value = results[id]
    for index, key in enumerate(re.findall(r"[\w-]+", path)):
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif index or key not in ("result", "output"):
            raise DanglingReference(f"${{{id}{path}}} names nothing: the result of step {id} has no {key!r}")
    return value


def _map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
