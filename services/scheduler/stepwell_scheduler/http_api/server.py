"""Puts together what the scheduler's HTTP port serves."""

import functools

from starlette.types import ASGIApp, Receive, Scope, Send

from stepwell.v1 import relay_pb2
from stepwell_scheduler.app.dependencies import ApiDependencies
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine.loopback import serve_loopback
from stepwell_scheduler.http_api.headers import with_request_log
from stepwell_scheduler.http_api.project_app import ProjectApp
from stepwell_scheduler.http_api.project_requests import CombinedRoutes
from stepwell_scheduler.http_api.relay import RelayServicer
from stepwell_scheduler.http_api.request import reply
from stepwell_scheduler.http_api.routes import ApiRoutes

_ALSO_AT_THE_ROOT = {"/", "/ok", "/metrics"}
"""Probes and scrapers need not know the mount prefix."""


def serve_http(api: ApiDependencies, bridge: Bridge, project: ProjectApp | None) -> None:
    settings = api.host.settings.http
    routes = ApiRoutes(api, bridge, functools.partial(project.describe, bridge) if project else None)
    app: ASGIApp = CombinedRoutes(api, bridge, routes, project) if project else routes
    serve_loopback(app, bridge)
    api.host.serve(relay_pb2.DESCRIPTOR, "RelayService", RelayServicer(routes, api.graphs), internal=True)
    if settings.mount_prefix:
        app = _mounted(app, settings.mount_prefix, routes)
    api.host.serve_http(with_request_log(app, settings.logging_headers), cors=True, websockets=project is not None)


def _mounted(app: ASGIApp, prefix: str, routes: ApiRoutes) -> ASGIApp:
    async def mounted(scope: Scope, receive: Receive, send: Send) -> None:
        if f"{scope['raw_path'].decode('latin-1')}/".startswith(f"{prefix}/"):
            await app({**scope, "root_path": prefix}, receive, send)
        elif scope["path"] in _ALSO_AT_THE_ROOT and routes.serves(scope):
            await routes(scope, receive, send)
        else:
            detail = f"this server's routes are below {prefix}, which is http.mount_prefix; add that to the URL"
            await reply({"detail": detail, "code": "UNSUPPORTED"}, 404)(scope, receive, send)

    return mounted
