"""The order in which a call passes the links."""

from stepwell_scheduler.calls.call import Chains
from stepwell_scheduler.calls.stopping import check_latch
from stepwell_scheduler.policies.budgets.metering import count_tokens
from stepwell_scheduler.policies.budgets.policy import reserve
from stepwell_scheduler.policies.compaction.policy import compact
from stepwell_scheduler.policies.guardrails.policy import guard_arguments, guard_reply, guard_result
from stepwell_scheduler.policies.idle.clock import pause_idle_clocks, resume_idle_clocks
from stepwell_scheduler.policies.journal.gateway import resolve
from stepwell_scheduler.policies.journal.policy import journal
from stepwell_scheduler.policies.loops.policy import note_action, stop_loops
from stepwell_scheduler.policies.retries.corrections import correct
from stepwell_scheduler.policies.retries.models import retry
from stepwell_scheduler.policies.retries.stream_ends import check_stream_end
from stepwell_scheduler.policies.retries.tools import handle_failure
from stepwell_scheduler.policies.slots.policy import hold_slot
from stepwell_scheduler.policies.steps.policy import limit_steps
from stepwell_scheduler.policies.tracing.exchanges import note_exchange
from stepwell_scheduler.policies.tracing.steps import trace
from stepwell_scheduler.policies.validation.policy import check_arguments

# What comes back is guarded inside the trace, so that the trace holds it redacted.
CHAINS = Chains(
    model=[
        *(pause_idle_clocks, check_latch, note_exchange, limit_steps, compact, stop_loops, correct, hold_slot, retry),
        *(reserve, trace, guard_reply, check_stream_end, count_tokens, resume_idle_clocks),
    ],
    internal=[check_latch, hold_slot, retry, reserve, trace, count_tokens],
    tool=[
        *(pause_idle_clocks, check_latch, note_exchange, limit_steps, resolve, note_action, check_arguments),
        *(guard_arguments, handle_failure, hold_slot, trace, guard_result, journal, resume_idle_clocks),
    ],
)
