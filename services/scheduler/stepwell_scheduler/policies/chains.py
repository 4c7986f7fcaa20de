"""Lists the policies in the order in which a call passes them, and builds an agent's chains from that."""

import pkgutil

from stepwell_scheduler.calls.chain import Chain, Chains
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.policy import Policy, Services

POLICIES = (
    "idle.policy:PauseIdleClocks",
    # Any policy that may stop the run must come after this one.
    "stopping.policy:StopCheck",
    "journal.interception:InterceptionCheck",
    # Before anything is recorded, so that no trace holds what it blocks.
    "guardrails.unseen_results:UnseenResultGuardrails",
    "tracing.exchanges:ExchangeRecorder",
    "replay.policy:ModelReplay",
    "steps.policy:StepLimit",
    "compaction.policy:Compaction",
    "journal.catalog:HostedToolLookup",
    "loops.policy:LoopDetector",
    "retries.corrections:ToolCallCorrections",
    "validation.policy:ArgumentValidation",
    "guardrails.policy:ArgumentGuardrails",
    # A policy above the two kinds of retry sees each call once, and one below them sees each try.
    "retries.tools:ToolFailurePolicy",
    "slots.policy:SlotLimit",
    "retries.models:ModelRetries",
    "retries.repairs:HistoryRepair",
    "budgets.policy:Budgets",
    "tracing.steps:StepTracer",
    # What comes back is guarded inside the tracer, so that the trace holds it redacted.
    "guardrails.policy:OutputGuardrails",
    "retries.stream_ends:StreamEndCheck",
    "budgets.metering:TokenMeter",
    "journal.policy:Journal",
    "idle.policy:ResumeIdleClocks",
)
"""Each is a module below this package, and a subclass of `Policy` in it. The first is the nearest to the graph."""


def build_chains(agent: AgentSpec, services: Services) -> Chains:
    kinds: list[type[Policy]] = [pkgutil.resolve_name(f"{__package__}.{name}") for name in POLICIES]
    links = [kind(agent, services).links() for kind in kinds if kind.applies_to(agent, services.settings)]
    return Chains(**{name: Chain(filter(None, (getattr(one, name) for one in links))) for name in Chains._fields})
