"""Serves an edit: starts new processes beside the old, and hands over once all are healthy."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from stepwell._dev.fleet import SERVICES, Fleet, Instance
from stepwell._dev.output import Output
from stepwell._dev.project import Project
from stepwell._dev.sources import CONFIG, Sources
from stepwell._dev.supervisor import Supervisor
from stepwell._dev.watcher import Watcher
from stepwell.errors import ConfigError

_SETTLE_SECONDS = 0.03
_HAND_OVER_SECONDS = 5.0
_NAMED_FILES = 3


class Reloader:
    """Replaces the services whose files have been edited, and the schedulers with them, which call those services."""

    def __init__(
        self, project: Project, sources: Sources, fleet: Fleet, supervisor: Supervisor, output: Output
    ) -> None:
        self.project = project
        """The project that is being served."""
        self._sources = sources
        self._fleet = fleet
        self._supervisor = supervisor
        self._output = output
        self._watcher = Watcher()
        self._unserved: dict[str, set[Path]] = {}
        """Each service's edits since the last reload that worked."""
        self._was_overtaken = False
        self._follow(project)

    def step(self) -> None:
        """Reload if a file has been edited."""
        if not (self._was_overtaken or self._watcher.should_look()):
            return
        self._watcher.watch(self._sources.folders())
        if self._was_overtaken or self._edits():
            # A save that has just begun can leave a file empty or missing.
            time.sleep(_SETTLE_SECONDS)
            for service, paths in self._edits().items():
                self._unserved.setdefault(service, set()).update(paths)
            if self._unserved:
                self._reload()

    def close(self) -> None:
        self._watcher.close()

    def _edits(self) -> dict[str, set[Path]]:
        edits = self._sources.edits()
        if self._unserved and (found := self._sources.new_modules()):
            edits.setdefault("scheduler", set()).update(found)
        return edits

    def _reload(self) -> None:
        began, edited = time.monotonic(), set().union(*self._unserved.values())
        services = {*SERVICES, CONFIG} if CONFIG in self._unserved else {"scheduler", *self._unserved}
        if "state" in services:
            services.update(SERVICES)
        self._was_overtaken = False
        self._sources.begin_reload(services, edited)
        started: list[Instance] = []
        try:
            project = self._read_project(edited) if CONFIG in services else self.project
            self._sources.check_syntax(edited)
            is_ready = self._start(project, services, started)
        except (ConfigError, OSError) as error:
            cause = str(error).removesuffix("; fix that, and start again")
            self._output.say(f"error: {cause}\nNot reloaded. The last good code goes on serving.")
            is_ready = False
        if not is_ready:
            self._supervisor.retire([one.child for one in started], have_served=False)
            return
        self._hand_over(started)
        self._sources.end_reload(services)
        self.project, self._unserved = project, {}
        self._follow(project)
        self._supervisor.publish()
        self._output.say(f"Reloaded {_name(edited)} in {time.monotonic() - began:.1f} s.")

    def _read_project(self, edited: set[Path]) -> Project:
        project = Project.read(self.project.given)
        self._follow(project)
        if project.env_file in edited:
            project.check_env_file()
        return project

    def _follow(self, project: Project) -> None:
        self._sources.add(CONFIG, project.config_files)
        self._sources.add("toolgateway", project.server_scripts)

    def _start(self, project: Project, services: set[str], started: list[Instance]) -> bool:
        # A scheduler takes runs as soon as it has loaded, so it starts only when nothing else can fail.
        for stage in (services - {"scheduler"}, {"scheduler"}):
            started += (instances := self._fleet.start(project, stage, beside=started))
            if not self._supervisor.wait_for([one.child for one in instances], self._is_overtaken):
                return False
        return True

    def _is_overtaken(self) -> bool:
        """Say whether a newer edit has come. It may be the cure for an import that would never end."""
        self._was_overtaken = self._watcher.should_look() and bool(self._sources.edits())
        return self._was_overtaken

    def _hand_over(self, started: list[Instance]) -> None:
        """Return once no old scheduler takes a call or a run. Each then ends when its work has."""
        give_up = time.monotonic() + _HAND_OVER_SECONDS
        for child in self._fleet.switch_to(started):
            while child.program.service == "scheduler" and child.program.answers() and time.monotonic() < give_up:
                time.sleep(0.01)


def _name(paths: Iterable[Path]) -> str:
    names = sorted({os.path.relpath(path) for path in paths})
    rest = f" and {len(names) - _NAMED_FILES} more" if len(names) > _NAMED_FILES else ""
    return ", ".join(names[:_NAMED_FILES]) + rest
