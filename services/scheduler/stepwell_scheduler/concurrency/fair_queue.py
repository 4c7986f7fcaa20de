"""The order in which runs are admitted and steps get a slot."""

import heapq
import itertools
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")

_Lane = tuple[str, int]
"""A user and a priority."""


@dataclass(slots=True)
class _Tenant(Generic[T]):
    """One tenant's lanes, and two heaps that say which of them goes next."""

    lanes: dict[_Lane, deque[tuple[float, T]]] = field(default_factory=dict)
    urgent: list[tuple[float, int, _Lane]] = field(default_factory=list)
    ordinary: list[tuple[float, int, _Lane]] = field(default_factory=list)


class FairQueue(Generic[T]):
    """A queue that is fair to tenants, users and priorities.

    Tenants take turns. Within one, each user has a lane for each priority, and the lane that has waited longest
    goes next, where a point of priority counts as `ageing` seconds of waiting.

    A lane's wait starts again each time that it is served. So a user's backlog, however old, holds one place in the
    queue, and a low priority is delayed by a bounded time, never starved.
    """

    def __init__(self, ageing: float) -> None:
        self._ageing = ageing
        self._tenants: OrderedDict[str, _Tenant[T]] = OrderedDict()
        self._order = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._tenants)

    def push(self, item: T, tenant: str, user: str, priority: int, since: float) -> None:
        share = self._tenants.get(tenant) or self._tenants.setdefault(tenant, _Tenant())
        if (user, priority) not in share.lanes:
            share.lanes[user, priority] = deque()
            self._enqueue_lane(share, (user, priority), since)
        share.lanes[user, priority].append((since, item))

    def pop(self, now: float, *, urgent_only: bool = False) -> T | None:
        """Take the next item. An urgent one has a priority above 0."""
        tenant = next((name for name, share in self._tenants.items() if share.urgent or not urgent_only), None)
        if tenant is None:
            return None
        share = self._tenants[tenant]
        urgent = share.urgent and (urgent_only or not share.ordinary or share.urgent[0] < share.ordinary[0])
        _, _, lane = heapq.heappop(share.urgent if urgent else share.ordinary)
        _, item = share.lanes[lane].popleft()
        if share.lanes[lane]:
            self._enqueue_lane(share, lane, max(now, share.lanes[lane][0][0]))
        else:
            del share.lanes[lane]
        if share.lanes:
            self._tenants.move_to_end(tenant)
        else:
            del self._tenants[tenant]
        return item

    def _enqueue_lane(self, share: _Tenant[T], lane: _Lane, since: float) -> None:
        priority = lane[1]
        place = since - priority * self._ageing, next(self._order), lane
        heapq.heappush(share.urgent if priority > 0 else share.ordinary, place)
