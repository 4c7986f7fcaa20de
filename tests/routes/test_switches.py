"""Which routes each `disable_*` setting removes."""

import pytest

from stepwell._config.http import HttpSettings
from stepwell_scheduler.http_api.paths import switch_that_removes
from stepwell_scheduler.http_api.route_table import ROUTES

PATHS = {
    "assistants": ["/assistants", "/assistants/a/graph"],
    "threads": ["/threads", "/threads/runs", "/threads/t/state/runs", "/threads/t/stream"],
    "runs": [
        "/runs",
        "/runs/crons/c",
        "/threads/t/runs/wait",
        "/threads/t/commands",
        "/threads/t/stream/events",
        "/mcp/",
        "/a2a/a",
        "/.well-known/agent-card.json",
    ],
    "event_streaming": ["/threads/t/commands", "/threads/t/stream/events"],
    "store": ["/store/items"],
    "mcp": ["/mcp/"],
    "a2a": ["/a2a/a", "/.well-known/agent-card.json"],
    "meta": ["/", "/info", "/docs", "/openapi.json", "/metrics"],
}


@pytest.mark.parametrize("part", PATHS)
def test_a_switch_removes_its_own_paths(part):
    settings = HttpSettings(**{f"disable_{part}": True})
    every = {"/ok", *(path for paths in PATHS.values() for path in paths)}

    assert {path for path in every if switch_that_removes(path, settings)} == set(PATHS[part])


def test_every_route_has_a_switch():
    settings = HttpSettings(**{f"disable_{part}": True for part in PATHS})

    assert [route for route in ROUTES if not switch_that_removes(route.split()[1], settings)] == []


def test_a_deployment_without_the_routes_of_runs_keeps_a_protocol_by_name():
    assert switch_that_removes("/mcp", HttpSettings(disable_runs=True, disable_mcp=False)) is None
