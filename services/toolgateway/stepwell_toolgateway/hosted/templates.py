"""Headers and variables whose values refer to the environment, or to the caller."""

import os
import re
from collections.abc import Mapping
from urllib.parse import quote

from stepwell._config.hosted import REFERENCE
from stepwell._tools.interface import ToolContext, ToolError
from stepwell.errors import ConfigError


class ValueTemplates:
    """Fills in references such as `${secrets.NAME}` in a tool's headers, or in a server's environment."""

    def __init__(self, owner: str, templates: Mapping[str, str], *, may_read_env: bool = True) -> None:
        self._templates = templates
        references = [match for value in templates.values() for match in REFERENCE.finditer(value)]
        self.per_call = any(match[1] != "env" for match in references)
        variables = [match[2] for match in references if match[1] == "env"]
        if variables and not may_read_env:
            raise ConfigError(f"{owner}: a registered tool cannot read the environment; use ${{secrets.NAME}}")
        if missing := [name for name in variables if not os.environ.get(name)]:
            raise ConfigError(f"{owner}: the variable {missing[0]} is not set; set it, or put it in the `env` file")
        self.credentials = {name: os.environ[name].strip() for name in variables}

    def shared(self) -> dict[str, str]:
        """Return the values that need no caller."""
        return {
            name: REFERENCE.sub(lambda match: self.credentials[match[2]], value)
            for name, value in self._templates.items()
            if all(match[1] == "env" for match in REFERENCE.finditer(value))
        }

    def headers(self, context: ToolContext) -> dict[str, str]:
        def value_of(match: re.Match[str]) -> str:
            kind, name, identity = match.groups()
            if identity:
                return quote(getattr(context, identity), safe="@")
            value = (self.credentials if kind == "env" else context.secrets).get(name, "").strip()
            if not value:
                raise ToolError(f"this tool needs the secret {name!r}, and the caller did not give it")
            if not (value.isascii() and value.isprintable()):
                raise ToolError(f"the secret {name!r} has a line break or a character outside ASCII")
            return value

        return {name: REFERENCE.sub(value_of, value).strip() for name, value in self._templates.items()}
