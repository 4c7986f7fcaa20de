"""What an end user may do beyond its conversation. docs/guides/access.md describes these."""

from typing import Literal

from stepwell._config.section import Section
from stepwell.errors import PermissionDenied

Grant = Literal[
    "read_traces",
    "read_errors",
    "read_graphs",
    "read_state",
    "write_state",
    "set_context",
    "choose_nodes",
    "switch_agents",
    "repeat_writes",
    "steer",
]


class EndUserSettings(Section):
    """Holds `[end_users]`. Each setting opens one thing. A list opens only the keys or the agents that it names."""

    agents: bool | list[str] | None = None
    read_traces: bool = False
    read_errors: bool = False
    read_graphs: bool = False
    read_state: bool | list[str] = False
    write_state: bool | list[str] = False
    set_context: bool | list[str] = False
    choose_nodes: bool = False
    switch_agents: bool = False
    repeat_writes: bool = False
    steer: bool = False

    def allows(self, grant: Grant, key: str | None = None) -> bool:
        """Tells whether the setting is wholly open, or lists this key or "*"."""
        value: bool | list[str] = getattr(self, grant)
        return value if isinstance(value, bool) else key is not None and (key in value or "*" in value)

    def require(self, grant: Grant, action: str, key: str | None = None) -> None:
        """Refuses the action unless it is allowed, and names the setting that would allow it."""
        if not self.allows(grant, key):
            raise refusal(grant, action)


def refusal(setting: Grant | Literal["agents"], action: str) -> PermissionDenied:
    return PermissionDenied(f"an end user cannot {action}; use a backend's key, or open end_users.{setting}")


UNRESTRICTED = EndUserSettings.model_validate(dict.fromkeys(EndUserSettings.model_fields, True))
"""The settings that hold for a caller that is not an end user."""

UNDER_PROJECT_AUTH = EndUserSettings(
    read_graphs=True, read_state=True, write_state=["*"], set_context=True, switch_agents=True
)
"""The defaults where the project has a sign-in of its own, whose handlers see these requests and decide on them."""
