"""The user's project, as `stepwell dev` reads it at the start and after each edit of its config."""

import contextlib
import io
from dataclasses import dataclass
from pathlib import Path

from dotenv.main import DotEnv
from dotenv.parser import parse_stream

from stepwell._config import Settings, load_settings
from stepwell._config.files import find_config
from stepwell.errors import ConfigError


@dataclass(frozen=True)
class Project:
    """Holds a config file, and the settings that it had when it was read."""

    config: Path
    settings: Settings
    given: Path | None
    """The file of `--config`. Without one, a new stepwell.toml takes the place of a langgraph.json."""

    @classmethod
    def read(cls, given: Path | None) -> "Project":
        if not (config := given or find_config(Path())):
            raise ConfigError(
                "found no stepwell.toml or langgraph.json in this folder; run `stepwell init` to write a project, "
                "or pass --config"
            )
        settings = load_settings(config)
        if not settings.agents:
            raise ConfigError(
                f"{config} names no agent; add one, or run `stepwell init` in an empty folder for an example"
            )
        return cls(config, settings, given)

    @property
    def env_file(self) -> Path | None:
        return self._inside(self.settings.env) if isinstance(self.settings.env, str) else None

    @property
    def config_files(self) -> list[Path]:
        """The files that the settings and the variables come from, or would if they existed."""
        files = [(self.given or Path("stepwell.toml")).absolute(), self.config.resolve().with_name("langgraph.json")]
        return [*files, self.env_file] if self.env_file else files

    @property
    def folders(self) -> list[Path]:
        names = [".", *self.settings.import_paths, *self.settings.dependencies]
        return [self._inside(name).resolve() for name in names]

    @property
    def server_scripts(self) -> list[Path]:
        """The files that the commands of the MCP servers name."""
        words = [word for server in self.settings.mcp.values() for word in server.command or ()]
        return [path for path in map(self._inside, words) if path.suffix in (".py", ".js", ".mjs", ".ts", ".sh")]

    def variables(self) -> dict[str, str]:
        """Return the config's `env`. A file that cannot be read gives none, and the services say why."""
        values: dict[str, str | None] = dict(self.settings.env) if isinstance(self.settings.env, dict) else {}
        if self.env_file:
            with contextlib.suppress(OSError, ValueError):
                values = DotEnv(self.env_file, encoding="utf-8-sig", override=False).dict()
        return {name: value for name, value in values.items() if value is not None and _can_be_set(name, value)}

    def check_env_file(self) -> None:
        """Raise ConfigError for a line that would be skipped, and so take a variable from code that has it now."""
        if self.env_file and self.env_file.is_file():
            try:
                text = self.env_file.read_text(encoding="utf-8-sig", errors="replace")
            except OSError as error:
                raise ConfigError(f"cannot read {self.env_file}: {error.strerror}") from None
            for binding in parse_stream(io.StringIO(text)):
                if binding.error:
                    raise ConfigError(f"{self.env_file} is malformed at line {binding.original.line}; write NAME=value")

    def _inside(self, name: str) -> Path:
        return (self.settings.root / name).absolute()


def _can_be_set(name: str, value: str) -> bool:
    return bool(name) and "=" not in name and "\0" not in name + value
