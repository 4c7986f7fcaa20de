"""A run's part of the limits of its family, which is its root and all the runs below that."""

import itertools

from stepwell._wire.budgets import to_cost, to_nanos
from stepwell.errors import LeaseLost
from stepwell.v1.run_state_pb2 import Lineage, Share, ShareLimitsRequest, ShareLimitsResponse
from stepwell_scheduler.calls.stopping import Refused
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.context.stop_signal import LEASE_LOST
from stepwell_scheduler.policies.budgets.run_usage import RunUsage, total
from stepwell_scheduler.policies.policy import Services


def lineage_of(run: RunContext) -> Lineage:
    if run.claim.spec.HasField("lineage"):
        return run.claim.spec.lineage
    own = run.agent.settings
    return Lineage(root_agent=run.agent.name, max_depth=own.max_depth, max_steps=own.max_steps)


class FamilyShare:
    """One claim's share of its family's steps and budgets.

    A run first records what it is about to take, and then sees whether that fits beside what the others take.
    """

    def __init__(self, run: RunContext, services: Services) -> None:
        self.in_family = bool(run.claim.run.run.parent_run_id or run.claim.run.run.child_run_ids)
        """The run has a parent or a child. Any other run shares nothing, and makes no call here."""
        self.counted: set[str] = set()
        """The ids of the steps under this claim."""
        self._claim = run.claim
        self._stop = run.stop
        self._usage = services.per_run(RunUsage).of(run)
        self._peers = services.peers
        self._bridge = services.bridge
        self._steps = 0
        self._numbers = itertools.count(1)

    async def exchange(self, *, new_steps: bool = False) -> ShareLimitsResponse:
        """Record this run's share, and read the others'. It runs on the service loop, so a higher number is later.

        The reply's `others.steps` and both its amounts spent include this run's earlier claims.
        """
        claim, (spent, reserved) = self._claim, self._usage.read()
        # A step that was recorded ahead of its own question could make every run at the limit refuse its own.
        self._steps = len(self.counted) if new_steps else min(self._steps, len(self.counted))
        before = claim.run.run.usage
        steps = before.steps - claim.steps_before_retry
        share = Share(
            steps=steps + self._steps,
            spent=to_cost(total([(before.total_tokens, to_nanos(before.usd)), spent])),
            reserved=to_cost(reserved),
        )
        request = ShareLimitsRequest(lease=claim.lease, number=next(self._numbers), share=share)
        response = await self._peers.runs.ShareLimits(request)
        response.others.steps += steps
        response.others.spent.tokens += before.total_tokens
        response.others.spent.usd += before.usd
        response.session_spent.tokens += response.others.spent.tokens
        response.session_spent.usd += response.others.spent.usd
        return response

    async def ask(self, *, new_steps: bool = False) -> ShareLimitsResponse:
        """Make that exchange from a link, on any thread."""
        try:
            return await self._bridge.call(self.exchange(new_steps=new_steps))
        except LeaseLost:
            self._stop.set(LEASE_LOST)
            raise Refused from None

    def tell(self) -> None:
        """Record that the run now takes less. The end of its lease does the same, so a failure loses nothing."""
        self._bridge.detach(self.exchange())
