"""Calls through the providers' own SDKs, with no policy set."""

import pytest

from stepwell.testing import tool_call
from tests.sdks.clients import APIS, MODELS, MODES, steady
from tests.support.provider import Reply, Tokens

every_api = pytest.mark.parametrize("api", APIS)
every_mode = pytest.mark.parametrize("mode", MODES)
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


@every_api
@every_mode
def test_a_call_gets_the_same_reply_as_alone_and_is_traced_and_charged_as_billed(provider, clients, start, api, mode):
    provider.answer(REPLY)
    alone = clients.ask(api, "stream" in mode)

    handle = start(clients.asking(api, mode))

    assert steady(output(handle)) == steady(alone)
    assert provider.requests[1:] == provider.requests[:1]
    usage, charge, (step,) = handle.get().usage, provider.bill[1], handle.trace().steps
    assert (usage.steps, usage.total_tokens, usage.cached_tokens, usage.estimated) == (1, 970, 300, False)
    assert usage.usd == pytest.approx(charge.usd)
    assert (step.name, [one["type"] for one in step.input]) == (MODELS[api], ["system", "human"])
    assert [(one["name"], one["args"]) for one in step.output["tool_calls"]] == [("mail", {"to": "the team, héllo"})]
    assert step.output["additional_kwargs"] == {}
