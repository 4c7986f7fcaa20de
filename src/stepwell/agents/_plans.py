"""Reads a plan from a model's reply, and checks that it can be carried out."""

import graphlib
import re
from collections.abc import Collection
from typing import Any, TypedDict

from stepwell.agents import _references as references
from stepwell.agents._replies import UnusableReply, as_text, field, json_values, other_keys

_LISTS = ("steps", "tasks", "sub_tasks", "plan", "calls", "tool_calls")
_WORKER = ("worker", "agent", "assignee", "name")
_TOOL = ("tool", "tool_name", "function", "action", "name")
_ARGUMENTS = ("arguments", "args", "parameters", "params", "input", "inputs", "tool_input", "tool_args", "action_input")
_ID = ("id", "step_id", "task_id", "step")
_NEEDS = ("depends_on", "depend_on", "dependencies", "depends", "deps", "after", "requires", "needs", "prerequisites")


class Step(TypedDict):
    """Represents one step of a plan: a task for a worker, or a call of a tool."""

    id: str
    name: str
    """The name of the worker or of the tool."""
    input: Any
    """A worker's task, or a tool's arguments."""
    depends_on: list[str]


def read_tasks(text: str, workers: Collection[str], limit: int) -> list[Step]:
    items = _items(text, _WORKER, limit)
    steps = _outline(items, _WORKER, workers)
    for step, item in zip(steps, items, strict=True):
        if not (task := field(item, "task", "instruction", "instructions", "input", "prompt", "description")):
            raise UnusableReply(f'step {step["id"]} has no "task"')
        step["input"] = as_text(task)
    return _checked(steps)


def read_calls(text: str, tools: Collection[str], limit: int) -> list[Step]:
    items = _items(text, _TOOL, limit)
    steps = _outline(items, _TOOL, tools)
    ids = {step["id"] for step in steps}
    for step, item in zip(steps, items, strict=True):
        step["input"] = references.normalise(_arguments(step["id"], item), ids, step["depends_on"])
        step["depends_on"] = list(dict.fromkeys([*step["depends_on"], *references.referred_to(step["input"], ids)]))
    return _checked(steps)


def find_name(given: object, names: Collection[str]) -> str | None:
    """Return the name itself, or the only one that differs from it just in case or punctuation."""
    if isinstance(given, str) and given in names:
        return given
    alike = [name for name in names if _letters(name) == _letters(str(given).removeprefix("functions."))]
    return alike[0] if len(alike) == 1 else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _arguments(id: str, item: dict[str, Any]) -> dict[str, Any]:
    arguments = field(item, *_ARGUMENTS)
    # They may be there under another name, and a call without them could do something else.
    if arguments is None and (strays := other_keys(item, *_ID, *_TOOL, *_NEEDS, *_ARGUMENTS)):
        raise UnusableReply(f'step {id} has {strays[0]!r:.80} but no "arguments"; give them as an object, even if {{}}')
    if isinstance(arguments := arguments or {}, str):
        arguments = {} if arguments.strip() == "{}" else next(iter(json_values(arguments)), None)
    if not isinstance(arguments, dict):
        raise UnusableReply(f'the "arguments" of step {id} must be an object')
    return arguments


def _items(text: str, name_keys: tuple[str, ...], limit: int) -> list[dict[str, Any]]:
    if re.fullmatch(r"[\s`]*+(json)?\s*\[\s*\][\s`]*", text):
        return []
    loose: list[Any] = []
    for value in json_values(text):
        while isinstance(value, dict) and (inner := field(value, *_LISTS)) is not None:
            value = inner
        if isinstance(value, list):
            items = value
            break
        if isinstance(value, dict) and field(value, *name_keys):
            loose.insert(0, value)
    else:
        if not (items := loose):
            raise UnusableReply('it holds no JSON object with a list of "steps"')
    if not all(isinstance(item, dict) for item in items):
        raise UnusableReply("each step must be an object")
    if len(items) > limit:
        raise UnusableReply(f"it has {len(items)} steps, and the limit is {limit}")
    return items


def _outline(items: list[dict[str, Any]], name_keys: tuple[str, ...], names: Collection[str]) -> list[Step]:
    given = (field(item, *_ID) for item in items)
    ids = [_id(number if id is None else id) for number, id in enumerate(given, 1)]
    steps = []
    for id, item in zip(ids, items, strict=True):
        if ids.count(id) > 1:
            raise UnusableReply(f"two steps have the id {id}")
        if (name := find_name(asked := field(item, *name_keys), names)) is None:
            problem = f"names the unknown {name_keys[0]} {asked!r:.80}" if asked else f'has no "{name_keys[0]}"'
            raise UnusableReply(f"step {id} {problem}; choose from: {', '.join(names)}")
        steps.append(Step(id=id, name=name, input=None, depends_on=_dependencies(item, ids)))
    return steps


def _dependencies(item: dict[str, Any], ids: Collection[str]) -> list[str]:
    needs = field(item, *_NEEDS)
    if isinstance(needs, str):
        needs = re.findall(r"[^,\[\]\s][^,\[\]]*", needs)
    named = (references.find_id(_id(one), ids) for one in (needs if isinstance(needs, list) else [needs]))
    return [id for id in dict.fromkeys(named) if id in ids or id.lower() not in ("none", "null", "false", "_")]


def _id(value: object) -> str:
    """Normalise a step's id, so that 1, 1.0, "1" and "#1" are one id, in characters that a reference can hold."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return re.sub(r"[^\w-]+", "_", text.strip("#${} "))[:64] or "_"


def _checked(steps: list[Step]) -> list[Step]:
    needs = {step["id"]: step["depends_on"] for step in steps}
    for id, others in needs.items():
        if missing := [other for other in others if other not in needs]:
            raise UnusableReply(f"step {id} depends on {missing[0]}, which is not in this plan")
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as cycle:
        raise UnusableReply(f"the steps wait for each other in a cycle: {' > '.join(cycle.args[1])}") from None
    return steps
