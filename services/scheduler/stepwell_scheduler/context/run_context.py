"""What the parts of one run share."""

import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast

from stepwell._config import Settings
from stepwell.v1.journal_pb2 import JournalEntry
from stepwell.v1.run_state_pb2 import Claim
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.concurrency.slot_pool import SlotPool
from stepwell_scheduler.context.stop_signal import StopSignal
from stepwell_scheduler.engine.agents import Agent
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.policies.journal.quarantine import Quarantine
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.committer import Committer
from stepwell_scheduler.storage.event_sink import Recorder

if TYPE_CHECKING:
    from stepwell_scheduler.calls.call import Chains
    from stepwell_scheduler.runs.children.waiting import ChildRunServices

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Scope:
    claim: Claim
    agent: Agent
    settings: Settings
    peers: Peers
    bridge: Bridge
    checkpoints: CheckpointReader
    committer: Committer
    recorder: Recorder
    gates: tuple[SlotPool | None, SlotPool]
    """The session's slots, if the config caps them, then the scheduler's."""
    chains: "Chains"
    nursery: "ChildRunServices"
    in_family: bool
    """The run has a parent or a child, and so shares its limits."""
    quarantine: Quarantine
    on_drain: Callable[[], None] | None = None
    latch: StopSignal = field(default_factory=StopSignal)
    occurrences: defaultdict[tuple[str, ...], dict[int, object]] = field(default_factory=lambda: defaultdict(dict))
    """For a visit, a tool and its arguments, the occurrences that are under way or have succeeded."""
    failures: Counter[str] = field(default_factory=Counter)
    """How often the graph has seen each tool call fail."""
    approved_calls: dict[str, JournalEntry] = field(default_factory=dict)
    """By id, the calls that a person has approved, and that the graph has yet to ask for again."""

    being_read: set[Any] = field(default_factory=set)
    """The model calls whose streams wait for their readers."""
    graph: Any = None
    """None again once the run has ended."""
    loops: list[weakref.ref[Any]] = field(default_factory=list)
    """LangGraph's, for the graphs that the run checkpoints."""
    secrets: Mapping[str, str] = field(default_factory=dict)
    _parts: dict[type, Any] = field(default_factory=dict)

    def part(self, kind: Callable[["Scope"], T]) -> T:
        """A link's own state for this claim, made on first use."""
        key = cast(type, kind)
        return cast(T, self._parts[key] if key in self._parts else self._parts.setdefault(key, kind(self)))

    def end_write(self, call: object) -> None:
        """Nothing need wait for this call any more."""
        self.latch.write_ended(call)
        self.quarantine.end_write(call)

    def dismantle(self) -> None:
        """Break an ended run's cycles, so that it is freed now. The collector counts objects, and not their bytes."""
        for ref in self.loops:
            # One that has saved nothing has outlived the run, and would fail for want of that future.
            if (loop := ref()) and hasattr(loop, "_put_checkpoint_fut"):
                loop._checkpointer_put_after_previous = None
        self._parts.clear()
        self.graph = self.on_drain = None
        self.committer.on_landed = lambda *_: None
        self.committer.on_failed = lambda _: None

    @property
    def run_id(self) -> str:
        return self.claim.lease.run_id

    @property
    def trace_id(self) -> str:
        return self.claim.run.run.trace_id

    @property
    def detailed(self) -> bool:
        """The run records what `details.py` describes."""
        return self.claim.spec.HasField("turn")

    @property
    def records_messages(self) -> bool:
        """Its HTTP client has asked for a `messages` mode."""
        return self.claim.spec.stream and self.detailed

    @property
    def buffered(self) -> bool:
        return self.agent.settings.commit == "buffered"
