"""Assembles a service's Lua scripts from their files.

A service names one or more enums of keys, and its scripts are the files `lua/<name>.lua` beside their modules. A script
runs after `prelude.lua`, and after the files of any `lua/lib/` that it, or one of them, names in a line
`-- Uses: a, b`. Two kinds of name in it are replaced by literals as it loads:

- `KEY.SESSION` becomes the format of that member of one of the enums.
- `RunState.PAUSED` becomes that value of the protos' enum, in the form in which it is stored.

A name that does not exist stops the service at its start. Lua would take it for nil, on whichever rare path holds it.
"""

import re
from collections.abc import Sequence
from enum import StrEnum
from importlib import resources
from importlib.resources.abc import Traversable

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


def load_scripts(*keys: type[StrEnum]) -> dict[str, str]:
    """Return the whole source of each of a service's scripts, by its name."""
    folders = [resources.files(one.__module__.rpartition(".")[0]) / "lua" for one in keys]
    prelude = (resources.files(__package__) / "prelude.lua").read_text()
    libraries = _read_sources([folder / "lib" for folder in folders], keys)

    def with_libraries(source: str) -> list[str]:
        uses = re.search(r"^-- Uses: (.*)", source, re.MULTILINE)
        return [part for name in (uses[1].split(", ") if uses else ()) for part in with_libraries(libraries[name])] + [
            source
        ]

    scripts = _read_sources(folders, keys)
    return {name: "\n".join([prelude, *dict.fromkeys(with_libraries(body))]) for name, body in scripts.items()}


def fill_in_names(source: str, *keys: type[StrEnum]) -> str:
    """Replace the names of keys and of enum values in Lua source by literals. Raises KeyError for an unknown one."""
    literals = _ENUM_LITERALS | {f"KEY.{name}": f'"{key}"' for one in keys for name, key in one.__members__.items()}
    return _NAME.sub(lambda match: literals[match["name"]] if match["name"] else match[0], source)


def _read_sources(folders: list[Traversable], keys: Sequence[type[StrEnum]]) -> dict[str, str]:
    files = (file for folder in folders if folder.is_dir() for file in folder.iterdir() if file.is_file())
    return {file.name.removesuffix(".lua"): fill_in_names(file.read_text(), *keys) for file in files}
