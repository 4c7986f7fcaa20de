"""The schedulers, and the partitions that each owns."""

import math

from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire.ids import PARTITIONS
from stepwell.v1.scheduler_pb2 import GetRingRequest
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.rendering import render

_INNER, _OUTER = 76, 98


async def show(request: Request) -> Response:
    ring = await ApiClient(request).runs.GetRing(GetRingRequest(session_id=request.query_params.get("session", "")))
    members = sorted(ring.members, key=lambda member: member.name)
    paths = ["".join(map(_spoke, member.partitions)) for member in members]
    return render(request, "ring.html", members=members, paths=paths, owner=ring.session_owner, partitions=PARTITIONS)


def _spoke(partition: int) -> str:
    angle = math.tau * partition / PARTITIONS
    x, y = math.sin(angle), -math.cos(angle)
    return f"M{_INNER * x:.2f} {_INNER * y:.2f}L{_OUTER * x:.2f} {_OUTER * y:.2f}"


ROUTES = {"GET /ring": show}
