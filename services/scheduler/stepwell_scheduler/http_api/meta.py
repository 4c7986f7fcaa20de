"""The routes that describe the server itself."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping
from importlib import metadata, resources
from typing import Any, Literal

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import HTMLResponse, Response

from stepwell._auth.principal import Role
from stepwell._auth.rules import Rule
from stepwell._config import Settings
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.http_api.openapi import make_spec
from stepwell_scheduler.http_api.paths import switch_that_removes
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.http_api.route_table import Handler

DescribeProject = Callable[[], Awaitable[dict[str, Any]]]
"""Gives the OpenAPI document of the project's own routes."""

_DOCS_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"


class _Scrape(Options):
    """The options of a request for metrics."""

    format: Literal["prometheus"] = "prometheus"


async def metrics(request: HttpRequest, _: _Scrape) -> Response:
    """Read this scheduler's metrics. They show every tenant's spending, so this takes the role `operator`."""
    await request.client.admit("reading the metrics", Rule(Role.OPERATOR, counted=False))
    # Some collectors wait for the service loop.
    return Response(await asyncio.to_thread(generate_latest), media_type=CONTENT_TYPE_LATEST)


class OpenPages:
    """The pages that need no credential. `served` has the API's other routes."""

    def __init__(self, settings: Settings, served: Mapping[str, Handler], describe: DescribeProject | None) -> None:
        self._settings = settings
        self._served = served
        self._describe_project = describe
        self._spec: dict[str, Any] | None = None
        self._page = ""

    def by_path(self) -> dict[str, Callable[[], Awaitable[Response]]]:
        pages = {"/": self.ok, "/ok": self.ok, "/info": self.info, "/openapi.json": self.openapi, "/docs": self.docs}
        return {path: page for path, page in pages.items() if not switch_that_removes(path, self._settings.http)}

    async def ok(self) -> Response:
        """Check that this scheduler answers."""
        return reply({"ok": True})

    async def info(self) -> Response:
        """Read the server's versions, and which features it serves."""
        flags = {"assistants": "POST /assistants" in self._served, "crons": "POST /runs/crons" in self._served}
        return reply(
            {
                "server": "stepwell",
                "version": _version("stepwell"),
                "langgraph_py_version": _version("langgraph"),
                "flags": flags | {"langsmith": False, "strict_resume": True},
                "host": {"kind": "self-hosted"},
            }
        )

    async def openapi(self) -> Response:
        """Read the OpenAPI document of every route."""
        return reply(await self._read_spec())

    async def docs(self) -> Response:
        """Read the same as a web page."""
        self._page = self._page or await asyncio.to_thread(_render, await self._read_spec())
        return HTMLResponse(self._page, headers={"Content-Security-Policy": _DOCS_POLICY})

    async def _read_spec(self) -> dict[str, Any]:
        if self._spec is None:
            project = await self._describe_project() if self._describe_project else {}
            self._spec = make_spec(self._settings, _version("stepwell"), self._served, self.by_path(), project)
        return self._spec


_version = functools.cache(metadata.version)


def _render(spec: dict[str, Any]) -> str:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string((resources.files(__package__) / "docs.html").read_text("utf-8")).render(spec=spec)
