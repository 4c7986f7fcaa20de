"""The processes of the four services: the ones that serve, and the ones that are to take their places."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from stepwell._dev.child import Child
from stepwell._dev.data_dir import SEALING_KEY, SERVICES_SECRET, SOURCES, DataDir
from stepwell._dev.ports import HOST, Ports
from stepwell._dev.preloading import Preloader
from stepwell._dev.project import Project
from stepwell._dev.relay import Relay
from stepwell._dev.services import STEPWELL, Place, Replica, Stores, service_program, shared_variables
from stepwell._dev.supervisor import Supervisor
from stepwell._dev.tracking import Tracking

SERVICES = ("state", "toolgateway", "observer", "scheduler")


class Instance(NamedTuple):
    """Holds a replica's process, and the ports that it listens on."""

    replica: Replica
    place: Place
    child: Child


class Fleet:
    """Starts the services' processes, and puts them behind the deployment's addresses.

    With a relay, each process has ports of its own, so that its successor can start beside it.
    """

    def __init__(
        self,
        replicas: Sequence[Replica],
        stores: Stores,
        data: DataDir,
        supervisor: Supervisor,
        preloader: Preloader,
        relay: Relay | None,
    ) -> None:
        self._replicas = replicas
        self._stores = stores
        self._data = data
        self._supervisor = supervisor
        self._preloader = preloader
        self._relay = relay
        self._serving: dict[Replica, Instance] = {}
        self._generation = 0

    def start(self, project: Project, services: Collection[str], beside: Sequence[Instance] = ()) -> list[Instance]:
        """Start new processes for these services. They call each other and those `beside`, else the serving ones."""
        self._preloader.refresh(project)
        replicas = [
            one for service in SERVICES if service in services for one in self._replicas if one.service == service
        ]
        reserved = {replica: Ports() for replica in replicas}
        places = {replica: self._place_for(replica, reserved[replica]) for replica in replicas}
        known = {one.replica: one.place for one in (*self._serving.values(), *beside)} | places
        addresses = {replica.service: place.address for replica, place in known.items()}
        env = self._variables(project, addresses | {"scheduler": self._replicas[0].place.address})
        instances = []
        for replica, place in places.items():
            is_scheduler = replica.service == "scheduler"
            # The ring knows a scheduler by its name, and holds both the old one and the new during a hand-over.
            name = f"{replica.name}.{self._generation}" if is_scheduler and self._generation else replica.name
            stepwell = self._tracking(replica.service, project).command() if self._relay else STEPWELL
            program = service_program(
                Replica(replica.service, name, place), project.config, env, reserved[replica].pick(), stepwell
            )
            forks = self._preloader.server_for(replica.service)
            instances.append(Instance(replica, place, self._supervisor.add(program, forks, reserved[replica])))
        self._generation += "scheduler" in services
        return instances

    def switch_to(self, instances: Sequence[Instance]) -> list[Child]:
        """Send new connections to these processes, retire those that they replace, and return the retired ones."""
        replaced = [self._serving[one.replica].child for one in instances if one.replica in self._serving]
        for instance in instances:
            self._serving[instance.replica] = instance
            for public, own in zip(instance.replica.place, instance.place, strict=True):
                if self._relay and public:
                    self._relay.route(public, own)
        self._supervisor.retire(replaced, have_served=True)
        return replaced

    def places(self, project: Project) -> dict[str, str]:
        """Return the addresses of the gRPC API, the HTTP API and the console."""
        first, observer = self._replicas[0].place, self._replicas[-1].place
        origin = f"{'https' if project.settings.tls.cert else 'http'}://{HOST}"
        return {
            "address": first.address,
            "http": f"{origin}:{first.http}{project.settings.http.mount_prefix}",
            "console": f"{origin}:{observer.http}",
        }

    def describe(self) -> list[dict[str, Any]]:
        """Return each process as dev.json lists it."""
        return [
            {
                "service": replica.service,
                "pid": self._serving[replica].child.ready_pid,
                "address": replica.place.address,
                "metrics": replica.place.metrics_url,
            }
            for replica in self._replicas
        ]

    def _place_for(self, replica: Replica, ports: Ports) -> Place:
        return Place(*(port and ports.pick() for port in replica.place)) if self._relay else replica.place

    def _variables(self, project: Project, addresses: dict[str, str]) -> dict[str, str]:
        settings = project.settings
        env = shared_variables(addresses, self._stores, self.places(project)["http"])
        env.setdefault("STEPWELL_SECRETS_KEY", self._data.secret(SEALING_KEY))
        if settings.auth.path and not settings.auth.secret:
            env["STEPWELL_AUTH__SECRET"] = self._data.secret(SERVICES_SECRET)
        if "local_origins" not in settings.http.model_fields_set:
            env["STEPWELL_HTTP__LOCAL_ORIGINS"] = "true"
        if self._relay:
            # After a kill, the next start has other names and perhaps other code: no lost version is worth a wait.
            env["STEPWELL_SCHEDULER__RESTART_WAIT"] = "1ms"
        return env

    def _tracking(self, service: str, project: Project) -> Tracking:
        data, folders = self._data.path, project.folders
        own = ["dev.", "redis/"] if any(folder.is_relative_to(data) for folder in folders) else [""]
        return Tracking(service, str(data / SOURCES), list(map(str, folders)), [f"{data}/{name}" for name in own])
