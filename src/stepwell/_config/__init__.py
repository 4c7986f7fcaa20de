"""Settings: their types, and the files and variables that they come from."""

from stepwell._config.files import load_settings
from stepwell._config.settings import AgentSettings, Settings
from stepwell._config.tools import ToolSettings

__all__ = ["AgentSettings", "Settings", "ToolSettings", "load_settings"]
