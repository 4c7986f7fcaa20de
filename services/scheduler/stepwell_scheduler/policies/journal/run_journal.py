"""What the journal's policy keeps for one run."""

from collections import Counter, defaultdict
from concurrent.futures import Future

from stepwell.v1.journal_pb2 import JournalEntry
from stepwell_scheduler.calls.identity import CallKeys
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.policies.journal.gateway import Gateway
from stepwell_scheduler.policies.journal.quarantine import Quarantine
from stepwell_scheduler.policies.journal.repeats import RepeatGuard
from stepwell_scheduler.policies.journal.reports import Reports
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.policies.slots.pools import Slots


class RunJournal:
    """One claim's view of its journal, with the parts of the scheduler that its tool calls need. Thread-safe."""

    def __init__(self, run: RunContext, services: Services) -> None:
        self.gateway = services.shared(Gateway)
        self.quarantine = services.shared(Quarantine)
        self.slots = services.shared(Slots)
        self.keys = CallKeys()
        self.repeats = RepeatGuard(run, self.gateway)
        self.reports = Reports(run.checkpoints.committer, self.gateway)
        self.failures: Counter[str] = Counter()
        """How often the graph has seen each tool call fail."""
        self.approved: dict[str, JournalEntry] = {}
        """By id, the calls that a person has approved, and that the graph has yet to ask for again."""
        self.asked_for: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """For each visit, the calls needing approval that it has asked for, with the ids that their arguments give."""

    def end_write(self, call: ToolCall, rest: Future[None] | None = None) -> None:
        """The caller has left this call. A suspect still waits for the `rest`: its report, or a tool that goes on."""
        call.run.stop.write_ended(call)
        if rest is None:
            self.quarantine.end_write(call)
        else:
            rest.add_done_callback(lambda _: self.quarantine.end_write(call))
