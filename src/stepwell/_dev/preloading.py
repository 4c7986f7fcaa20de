"""Keeps the services' libraries imported, in fork servers."""

import os
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from stepwell._dev.forking import ForkServer
from stepwell._dev.project import Project

_COMMON = ("stepwell._cli", "stepwell._serving.process", "stepwell._serving.http")
_SCHEDULERS = (*_COMMON, "stepwell_scheduler.service")
_OTHERS = (*_COMMON, "alembic.command", *(f"stepwell_{name}.service" for name in ("state", "toolgateway", "observer")))


class _Imports(NamedTuple):
    """Holds all that decides what a fork server has in its memory."""

    modules: tuple[str, ...]
    variables: dict[str, str]
    installed_at: int


class Preloader:
    """Has a fork server for the schedulers, and one for the other services, where forking is safe.

    Only the first gets the project's variables, some of which LangGraph reads as it is imported.
    """

    def __init__(self, project: Project) -> None:
        """Fork this process, on the terms of `ForkServer.fork`."""
        self._group = 0
        self._servers: list[ForkServer] = []
        self._current: dict[tuple[str, ...], tuple[_Imports, ForkServer]] = {}
        for imports in _imports_for(project):
            self._add(imports, ForkServer.fork(imports.modules, imports.variables, self._servers))

    def join(self, group: int) -> None:
        """Move into a process group, with all that is started from now on."""
        self._group = group
        for server in self._servers:
            if server.alive:
                os.setpgid(server.pid, group)

    def server_for(self, service: str) -> ForkServer | None:
        return self._current[_SCHEDULERS if service == "scheduler" else _OTHERS][1] if self._current else None

    def refresh(self, project: Project) -> None:
        """Import the libraries again, if a package or a variable has changed."""
        self._servers = [server for server in self._servers if server.alive]
        for imports in _imports_for(project):
            known, server = self._current[imports.modules]
            if known != imports or not server.alive:
                server.close()
                self._add(imports, ForkServer.spawn(imports.modules, imports.variables, self._group))

    def close(self) -> None:
        for server in self._servers:
            server.kill()

    def _add(self, imports: _Imports, server: ForkServer) -> None:
        self._servers.append(server)
        self._current[imports.modules] = imports, server


def _imports_for(project: Project) -> list[_Imports]:
    # On macOS a fork crashes in the system's frameworks, as when a model's client looks up the proxy settings.
    if sys.platform != "linux":
        return []
    packages = Path(sysconfig.get_path("purelib"))
    installed_at = packages.stat().st_mtime_ns if packages.exists() else 0
    return [_Imports(_SCHEDULERS, project.variables(), installed_at), _Imports(_OTHERS, {}, installed_at)]
