"""The life of `stepwell dev`: check, start, announce, supervise, stop."""

import contextlib
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from stepwell._config import Settings
from stepwell._dev.child import Child
from stepwell._dev.data_dir import DATABASE, SERVICES_SECRET, SOURCES, DataDir, own_data_dir
from stepwell._dev.fleet import SERVICES, Fleet
from stepwell._dev.group import owned_process_group
from stepwell._dev.output import Output
from stepwell._dev.ports import HOST, Ports
from stepwell._dev.preloading import Preloader
from stepwell._dev.project import Project
from stepwell._dev.redis_server import check_redis, redis_program
from stepwell._dev.relay import Relay
from stepwell._dev.reloader import Reloader
from stepwell._dev.services import Stores, plan_replicas
from stepwell._dev.sources import Sources
from stepwell._dev.supervisor import Supervisor
from stepwell.errors import ConfigError

_CLIENTS_DEFAULT_PORT = 50051


@dataclass(frozen=True)
class Options:
    """Holds the command-line options of `stepwell dev`."""

    config: Path | None
    port: int
    http_port: int
    data_dir: Path
    schedulers: int
    redis_url: str | None
    database_url: str | None
    reload: bool


def launch(options: Options) -> None:
    project = Project.read(options.config)
    if options.port and options.port == options.http_port:
        raise ConfigError(f"--port and --http-port are both {options.port}; give each its own")
    with contextlib.closing(Preloader(project)) as preloader:
        if options.redis_url:
            check_redis(options.redis_url)
        with own_data_dir(options.data_dir) as data, Ports() as ports, owned_process_group(hold=[data.lock]) as group:
            preloader.join(group)
            supervisor = Supervisor(group, output := Output())
            try:
                _serve(project, options, data, ports, supervisor, preloader, output)
            finally:
                supervisor.kill()


def _serve(
    project: Project,
    options: Options,
    data: DataDir,
    ports: Ports,
    supervisor: Supervisor,
    preloader: Preloader,
    output: Output,
) -> None:
    first = ports.claim(options.port, "--port"), ports.claim(options.http_port, "--http-port")
    schedulers = [first, *((ports.pick(), ports.pick()) for _ in range(options.schedulers - 1))]
    redis = [] if options.redis_url else [supervisor.add(redis_program(data.path / "redis", ports.pick()))]
    stores = Stores(
        options.redis_url or f"redis://{redis[0].program.address}",
        options.database_url or f"sqlite:///{data.path / DATABASE}",
    )
    replicas = plan_replicas(schedulers, ports.pick(), ports)
    fleet = Fleet(replicas, stores, data, supervisor, preloader, Relay() if options.reload else None)
    reloader = Reloader(project, Sources(data.path / SOURCES), fleet, supervisor, output) if options.reload else None

    def served() -> Project:
        return reloader.project if reloader else project

    def publish() -> None:
        data.publish({**fleet.places(served()), "processes": [*map(_describe, redis), *fleet.describe()]})

    if supervisor.wait_for(redis):
        instances = fleet.start(project, SERVICES)
        if supervisor.wait_for([one.child for one in instances]):
            fleet.switch_to(instances)
            output.release()
            with contextlib.suppress(OSError):
                print(_banner(project.settings, first[0], fleet.places(project), options), flush=True)
            with contextlib.closing(reloader) if reloader else contextlib.nullcontext():
                supervisor.supervise(publish, reloader.step if reloader else lambda: None)
            output.say("Stopping. Press Ctrl-C again to stop without waiting for runs.")
    supervisor.stop(served().settings.scheduler.grace)


def _describe(child: Child) -> dict[str, Any]:
    program = child.program
    return {"service": program.service, "pid": child.ready_pid, "address": program.address, "metrics": program.metrics}


def _describe_data(options: Options) -> str:
    live = "the Redis of --redis-url" if options.redis_url else str(options.data_dir)
    history = "the database of --database-url" if options.database_url else str(options.data_dir)
    return " and ".join(dict.fromkeys((live, history)))


def _banner(settings: Settings, port: int, places: dict[str, str], options: Options) -> str:
    where = "" if port == _CLIENTS_DEFAULT_PORT else f"STEPWELL_ADDRESS={HOST}:{port} "
    if settings.auth.secret:
        where += 'STEPWELL_API_KEY="$STEPWELL_AUTH__SECRET" '
    elif settings.auth.path:
        where += f'STEPWELL_API_KEY="$(cat {shlex.quote(str(options.data_dir / SERVICES_SECRET))})" '
    return f"""
Stepwell is ready at {HOST}:{port}
  agents   {", ".join(settings.agents)}
  console  {places["console"]}
  try it   {places["console"]}/playground?agent={quote(next(iter(settings.agents)), safe="")}
  http     {places["http"]}
  data     {_describe_data(options)}

Try this in another terminal. Ctrl-C here stops everything.
  {where}stepwell run {shlex.quote(next(iter(settings.agents)))} "Hello"
"""
