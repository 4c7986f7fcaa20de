"""The hosted tools, and every tool's limiter and breaker."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from stepwell.v1.tool_pb2 import ListToolLimitsRequest, ListToolsRequest
from stepwell_observer.console.api import ApiClient, if_allowed
from stepwell_observer.console.rendering import render


async def show(request: Request) -> Response:
    api = ApiClient(request)
    hosted, limits = await asyncio.gather(
        api.tools.ListTools(ListToolsRequest()), if_allowed(api.tools.ListToolLimits(ListToolLimitsRequest()))
    )
    return render(request, "tools.html", tools=hosted.tools, limits=limits)


ROUTES = {"GET /tools": show}
