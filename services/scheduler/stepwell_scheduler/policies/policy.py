"""What a policy is, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from stepwell._config import Settings
from stepwell_scheduler.calls.call import ChildCall, StoreCall
from stepwell_scheduler.calls.chain import Link
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.context.per_run import PerRun
from stepwell_scheduler.context.run_context import AgentSpec, RunContext
from stepwell_scheduler.peers import Peers

T = TypeVar("T")


class Services:
    """What a scheduler offers its policies, and what they share with each other and with the code that drives runs."""

    def __init__(self, settings: Settings, peers: Peers, bridge: Bridge) -> None:
        self.settings = settings
        self.peers = peers
        """Their calls wait out an outage, and must be made on the service loop, through `bridge.call`."""
        self.bridge = bridge
        self._shared: dict[object, Any] = {}
        self._per_run: dict[object, PerRun[Any]] = {}

    def shared(self, make: Callable[["Services"], T]) -> T:
        """Give the scheduler's one instance of a class."""
        return cast(T, self._shared[make] if make in self._shared else self._shared.setdefault(make, make(self)))

    def per_run(self, make: Callable[[RunContext, "Services"], T]) -> PerRun[T]:
        """Give the scheduler's one table of a class that has an instance for each run."""
        if make not in self._per_run:
            self._per_run.setdefault(make, PerRun(lambda run: make(run, self)))
        return self._per_run[make]

    def forget(self, run: RunContext) -> None:
        """Drop all state of a run that this scheduler has let go of."""
        for table in list(self._per_run.values()):
            table.forget(run)


class Links(NamedTuple):
    """A policy's link in each of the chains that `calls.chain.Chains` describes, or None where it has none."""

    model: Link[ModelCall] | None = None
    internal: Link[ModelCall] | None = None
    tool: Link[ToolCall] | None = None
    child: Link[ChildCall] | None = None
    store: Link[StoreCall] | None = None


class Policy(ABC):
    """Something that Stepwell does to calls. Each agent has its own instance, which all its runs and threads share.

    It is made as the scheduler starts, on a thread with no event loop, so it may load a model or raise ConfigError.
    """

    def __init__(self, agent: AgentSpec, services: Services) -> None:  # noqa: B027
        """A policy keeps what it needs of these."""

    @classmethod
    def applies_to(cls, agent: AgentSpec, settings: Settings) -> bool:
        """Say whether the agent's calls need this policy. If not, it is not made."""
        return True

    @abstractmethod
    def links(self) -> Links: ...
