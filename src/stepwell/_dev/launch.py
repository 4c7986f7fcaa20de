"""The life of `stepwell dev`: check, start, announce, supervise, stop."""

import contextlib
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell._config import Settings, load_settings
from stepwell._config.files import find_config
from stepwell._dev.child import Child
from stepwell._dev.data_dir import DATABASE, SEALING_KEY, SERVICES_SECRET, own_data_dir
from stepwell._dev.group import owned_process_group
from stepwell._dev.output import Output
from stepwell._dev.ports import HOST, Ports
from stepwell._dev.redis_server import check_redis, redis_program
from stepwell._dev.services import Stores, service_programs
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


def launch(options: Options) -> None:
    config, settings = _read_project(options.config)
    if options.port and options.port == options.http_port:
        raise ConfigError(f"--port and --http-port are both {options.port}; give each its own")
    if options.redis_url:
        check_redis(options.redis_url)
    with own_data_dir(options.data_dir) as data, Ports() as ports, owned_process_group(hold=[data.lock]) as group:
        port, http_port = ports.claim(options.port, "--port"), ports.claim(options.http_port, "--http-port")
        redis = [] if options.redis_url else [redis_program(data.path / "redis", ports.pick())]
        schedulers = [(port, http_port), *((ports.pick(), ports.pick()) for _ in range(options.schedulers - 1))]
        os.environ.setdefault("STEPWELL_SECRETS_KEY", data.secret(SEALING_KEY))
        if settings.auth.path and not settings.auth.secret:
            os.environ["STEPWELL_AUTH__SECRET"] = data.secret(SERVICES_SECRET)
        if "local_origins" not in settings.http.model_fields_set:
            os.environ["STEPWELL_HTTP__LOCAL_ORIGINS"] = "true"
        redis_url, console_port = options.redis_url or f"redis://{redis[0].address}", ports.pick()
        scheme = "https" if settings.tls.cert else "http"
        places = {
            "address": f"{HOST}:{port}",
            "http": f"{scheme}://{HOST}:{http_port}{settings.http.mount_prefix}",
            "console": f"{scheme}://{HOST}:{console_port}",
        }
        stores = Stores(redis_url, options.database_url or f"sqlite:///{data.path / DATABASE}")
        services = service_programs(config, stores, schedulers, places["http"], console_port, ports)
        output = Output()
        supervisor = Supervisor(group, output)

        def publish() -> None:
            data.publish({**places, "processes": [_describe(child) for child in supervisor.children]})

        try:
            if supervisor.start(redis) and supervisor.start(services):
                output.release()
                with contextlib.suppress(OSError):
                    print(_banner(settings, port, places, options), flush=True)
                supervisor.supervise(publish)
                output.say("Stopping. Press Ctrl-C again to stop without waiting for runs.")
            supervisor.stop(settings.scheduler.grace)
        finally:
            supervisor.kill()


def _read_project(config: Path | None) -> tuple[Path, Settings]:
    if not (config := config or find_config(Path())):
        raise ConfigError(
            "found no stepwell.toml or langgraph.json in this folder; run `stepwell init` to write a project, "
            "or pass --config"
        )
    settings = load_settings(config)
    if not settings.agents:
        raise ConfigError(f"{config} names no agent; add one, or run `stepwell init` in an empty folder for an example")
    return config, settings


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
  http     {places["http"]}
  data     {_describe_data(options)}

Try this in another terminal. Ctrl-C here stops everything.
  {where}stepwell run {shlex.quote(next(iter(settings.agents)))} "Hello"
"""
