"""What the server says of itself."""

import json
from importlib.metadata import version

import pytest

from stepwell._config import Settings
from stepwell_scheduler.http_api.meta import OpenPages
from stepwell_scheduler.http_api.route_table import ROUTES


@pytest.mark.parametrize(("route", "flag"), [("POST /assistants", "assistants"), ("POST /runs/crons", "crons")])
async def test_info_has_a_flag_only_for_what_is_served(route, flag):
    info = json.loads((await OpenPages(Settings(), {route: ROUTES["POST /threads"]}, None).info()).body)

    assert {name for name in ("assistants", "crons") if info["flags"][name]} == {flag}
    assert (info["version"], info["langgraph_py_version"]) == (version("stepwell"), version("langgraph"))


async def test_the_projects_security_schemes_are_described():
    declared = {
        "securitySchemes": {"OAuth2": {"type": "oauth2", "flows": {}}},
        "security": [{"OAuth2": ["me"]}],
        "paths": {"/threads/{thread_id}": {"DELETE": [{"OAuth2": ["admin"]}]}, "/absent": {"GET": []}},
    }
    auth = Settings().auth.model_copy(update={"openapi": declared})

    spec = json.loads((await OpenPages(Settings().model_copy(update={"auth": auth}), ROUTES, None).openapi()).body)

    assert (spec["components"]["securitySchemes"], spec["security"]) == (
        declared["securitySchemes"],
        declared["security"],
    )
    assert spec["paths"]["/threads/{thread_id}"]["delete"]["security"] == [{"OAuth2": ["admin"]}]
    assert "/absent" not in spec["paths"]
