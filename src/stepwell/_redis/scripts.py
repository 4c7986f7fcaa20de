"""Assembles a service's Lua scripts from their files.

A script is the file `lua/<name>.lua` of the service's package. It runs after `prelude.lua`, and after the files of
`lua/lib/` that it names in a line `-- Uses: a, b`. Two kinds of name in it are replaced by literals as it loads:

- `KEY.SESSION` becomes the format of that member of the service's `Key`.
- `RunState.PAUSED` becomes that value of the protos' enum, in the form in which it is stored.

A name that does not exist stops the service at its start. Lua would take it for nil, on whichever rare path holds it.
"""

import re
from enum import StrEnum
from importlib import resources

from stepwell._wire.names import names_of
from stepwell.v1.budget_pb2 import BudgetPeriod
from stepwell.v1.run_pb2 import RunReason, RunState
from stepwell.v1.run_state_pb2 import StopKind
from stepwell.v1.scheduler_pb2 import IfBusy
from stepwell.v1.tool_pb2 import ApprovalState, ToolCallState, ToolEffect

_STORED_AS_NUMBERS = [enum.DESCRIPTOR for enum in (BudgetPeriod, IfBusy, RunReason, RunState, StopKind)]
_STORED_AS_WORDS = [enum.DESCRIPTOR for enum in (ApprovalState, ToolCallState, ToolEffect)]
_ENUM_LITERALS = {
    **{f"{enum.name}.UNSPECIFIED": "0" for enum in _STORED_AS_NUMBERS},
    **{f"{enum.name}.{name}": str(number) for enum in _STORED_AS_NUMBERS for number, name in names_of(enum).items()},
    **{f"{enum.name}.{name}": f'"{name.lower()}"' for enum in _STORED_AS_WORDS for name in names_of(enum).values()},
}
# Comments and strings are matched too, so that what looks like a name inside one is passed over.
_NAME = re.compile(r'--.*|"(?:[^"\\]|\\.)*"|(?P<name>\b[A-Z]\w*\.\w+)')


def load_scripts(service: str, keys: type[StrEnum]) -> dict[str, str]:
    """Return the whole source of each of a service's scripts, by its name."""
    folder = resources.files(f"stepwell_{service}") / "lua"
    prelude = (resources.files(__package__) / "prelude.lua").read_text()
    libraries = {file.name: fill_in_names(file.read_text(), keys) for file in (folder / "lib").iterdir()}
    scripts = {}
    for file in folder.iterdir():
        if file.is_file():
            body = fill_in_names(file.read_text(), keys)
            uses = re.search(r"^-- Uses: (.*)", body, re.MULTILINE)
            used = [libraries[f"{name}.lua"] for name in uses[1].split(", ")] if uses else []
            scripts[file.name.removesuffix(".lua")] = "\n".join([prelude, *used, body])
    return scripts


def fill_in_names(source: str, keys: type[StrEnum]) -> str:
    """Replace the names of keys and of enum values in Lua source by literals. Raises KeyError for an unknown one."""
    literals = _ENUM_LITERALS | {f"KEY.{name}": f'"{key}"' for name, key in keys.__members__.items()}
    return _NAME.sub(lambda match: literals[match["name"]] if match["name"] else match[0], source)
