"""A run's part of the limits of its family, which is its root and all the runs below that."""

import itertools

from stepwell._wire.budgets import to_cost, to_nanos
from stepwell.errors import LeaseLost
from stepwell.v1.run_state_pb2 import Lineage, Share, ShareLimitsRequest, ShareLimitsResponse
from stepwell_scheduler.calls.stopping import Refused
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.context.stop_signal import Stop
from stepwell_scheduler.policies.budgets.run_usage import RunUsage, total


def lineage_of(scope: Scope) -> Lineage:
    if scope.claim.spec.HasField("lineage"):
        return scope.claim.spec.lineage
    own = scope.agent.settings
    return Lineage(root_agent=scope.agent.name, max_depth=own.max_depth, max_steps=own.max_steps)


class FamilyShare:
    """A run first records what it is about to take, and then sees whether that fits beside what the others take."""

    def __init__(self, scope: Scope) -> None:
        self.counted: set[str] = set()
        """The steps under this claim."""
        self._scope = scope
        self._steps = 0
        self._numbers = itertools.count(1)

    async def exchange(self, *, new_steps: bool = False) -> ShareLimitsResponse:
        """On the service loop, so that a higher number is a later reading. The reply's `others.steps` and both its
        amounts spent include this run's earlier claims."""
        claim, (spent, reserved) = self._scope.claim, self._scope.part(RunUsage).read()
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
        response = await self._scope.peers.runs.ShareLimits(request)
        response.others.steps += steps
        response.others.spent.tokens += before.total_tokens
        response.others.spent.usd += before.usd
        response.session_spent.tokens += response.others.spent.tokens
        response.session_spent.usd += response.others.spent.usd
        return response

    async def ask(self, *, new_steps: bool = False) -> ShareLimitsResponse:
        """For a link."""
        try:
            return await self._scope.bridge.call(self.exchange(new_steps=new_steps))
        except LeaseLost:
            self._scope.latch.trip(Stop(None, 0))
            raise Refused from None

    def tell(self) -> None:
        """For a run that now takes less. The end of its lease does the same, so a failure loses nothing."""
        self._scope.bridge.detach(self.exchange())
