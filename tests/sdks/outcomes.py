"""What the tests ask of a run that has ended."""

import pytest

from stepwell.testing import tool_call
from tests.sdks.clients import APIS, MODES
from tests.support.provider import Reply, Tokens

FORMATS = [api for api in APIS if api != "azure"]
every_format = pytest.mark.parametrize("api", FORMATS)
whole_and_streamed = pytest.mark.parametrize("mode", [MODES[0], MODES[-1]])
REPLY = Reply(
    "I will write to them.",
    [tool_call("mail", to="the team, héllo")],
    reasoning="They should know.",
    tokens=Tokens(900, 70, cached=300, reasoning=20),
)


def output(handle):
    run = handle.wait(30)
    assert run.state == "SUCCEEDED", run.error.traceback if run.error else run
    return run.output


def failure(handle):
    run = handle.wait(30)
    assert run.state == "FAILED", run
    return run


def notices(handle):
    return [event.data["message"] for event in handle.events() if event.kind == "NOTICE"]


def assert_billed(handle, provider):
    usage = handle.get().usage
    assert (usage.total_tokens, usage.estimated) == (provider.total_tokens, False)
    assert usage.usd == pytest.approx(provider.usd) and provider.usd > 0
