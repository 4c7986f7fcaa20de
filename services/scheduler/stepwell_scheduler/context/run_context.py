"""Who and what a run is."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from pydantic import SecretStr

from stepwell._config import AgentSettings
from stepwell.v1.run_state_pb2 import Claim
from stepwell.v1.scheduler_pb2 import DURABILITY_SYNC
from stepwell_scheduler.context.secrets import Secrets
from stepwell_scheduler.context.stop_signal import StopSignal
from stepwell_scheduler.storage.checkpoints import CheckpointWriter
from stepwell_scheduler.storage.event_sink import EventSink
from stepwell_scheduler.storage.trace_sink import TraceOptions, TraceSink


class AgentSpec(NamedTuple):
    """An agent's name and its settings."""

    name: str
    settings: AgentSettings


@dataclass(frozen=True, eq=False)
class RunContext:
    """One claim of a run: what was asked and by whom, where its work is recorded, and its stop signal.

    It holds no state of any policy. A policy keeps its own in a `PerRun`.
    """

    claim: Claim
    agent: AgentSpec
    secrets: Secrets
    checkpoints: CheckpointWriter
    events: EventSink
    trace: TraceSink
    stop: StopSignal = field(default_factory=StopSignal)

    @classmethod
    def open(
        cls, claim: Claim, agent: AgentSpec, checkpoints: CheckpointWriter, tracing: TraceOptions, key: SecretStr | None
    ) -> Self:
        """`key` is the one that the run's secrets were sealed with."""
        buffered = agent.settings.commit == "buffered" and not claim.spec.durability
        events = EventSink(claim.run.run, checkpoints, buffered=buffered)
        secrets = Secrets(claim.spec.sealed_secrets, claim.lease.run_id, key)
        return cls(claim, agent, secrets, checkpoints, events, TraceSink(claim.run, tracing, checkpoints, events))

    @property
    def id(self) -> str:
        return self.claim.lease.run_id

    @property
    def tenant(self) -> str:
        return self.claim.lease.tenant

    @property
    def user_id(self) -> str:
        return self.claim.run.run.user_id

    @property
    def trace_id(self) -> str:
        return self.claim.run.run.trace_id

    @property
    def records_details(self) -> bool:
        """Whether the run came by HTTP, and so records what `storage/details.py` describes."""
        return self.claim.spec.HasField("turn")

    @property
    def records_messages(self) -> bool:
        """Whether its HTTP client has asked for a `messages` mode."""
        return self.claim.spec.stream and self.records_details

    @property
    def commit_mode(self) -> str:
        """Its agent's `commit`, or the one that its own `durability` stands for."""
        asked = self.claim.spec.durability
        mode = ("superstep" if asked == DURABILITY_SYNC else "async") if asked else self.agent.settings.commit
        # If the run itself caused the crash, the next one must find it at the node that does so, and still a suspect.
        return "superstep" if mode == "async" and self.claim.crashes else mode
