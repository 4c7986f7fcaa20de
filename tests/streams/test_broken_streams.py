"""Nothing that a provider's stream left half-received is acted on."""

import uuid
from pathlib import Path

import pytest

from tests.support.deployments import InProcessDeployment
from tests.support.provider import LocalProvider, Reply

CONFIG = Path(__file__).parent / "project/stepwell.toml"
HALF, WHOLE = {"name": "pay", "raw": '{"amount": 10'}, {"name": "pay", "args": {"amount": 1000, "to": "bob"}}
CUT = Reply("You owe", breaks_off=True)
WAYS = ["invoke", "stream", "events"]


@pytest.fixture(scope="module")
def servers():
    with (
        LocalProvider() as provider,
        InProcessDeployment(CONFIG, env=provider.env) as deployment,
    ):
        yield deployment, provider


@pytest.fixture(params=["openai", "anthropic"])
def ask(servers, request):
    """Runs the graph against a model that no other test uses. Gives the run, its shown text, and how often it asked."""
    deployment, server, model = *servers, uuid.uuid4().hex

    def run(way, *replies):
        server.answer(*replies)
        handle = deployment.client.submit(
            "replying", {"provider": request.param, "model": model, "way": way}, stream=True
        )
        texts = {}
        for event in handle.events():
            if event.kind == "TOKEN":
                texts[event.step_id] = texts.get(event.step_id, "") + event.text
            for step_id in event.data["step_ids"] if event.kind == "RESET" else ():
                texts.pop(step_id, None)
        return handle.get(), "".join(texts.values()), len(server.requests)

    return run


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("breaks_off", [False, True])
def test_arguments_that_were_not_whole_json_never_reach_the_graph(ask, way, breaks_off):
    run, _, requests = ask(way, Reply(tool_calls=[HALF], breaks_off=breaks_off), WHOLE)

    assert (run.output["arguments"], requests) == ([WHOLE["args"]], 2)


@pytest.mark.parametrize("half", [HALF, {"name": "pay", "raw": " "}], ids=["begun", "not begun"])
def test_a_server_that_sends_no_reasons_cannot_pass_half_a_call_either(ask, half):
    run, _, _ = ask("invoke", Reply(tool_calls=[half], breaks_off=True))

    assert run.error.type == "MalformedToolCall"


@pytest.mark.parametrize("seen_before", [False, True])
def test_a_text_that_breaks_off_is_asked_for_again(ask, seen_before):
    if seen_before:
        ask("invoke", "Hello.")
    run, shown, _ = ask("invoke", *[CUT] * (1 + seen_before), "You owe nothing.")

    assert (run.output["text"], shown) == ("You owe nothing.", "You owe nothing.")


@pytest.mark.parametrize("way", ["stream", "events"])
def test_a_text_that_breaks_off_while_the_node_reads_it_fails_the_node(ask, way):
    run, _, _ = ask(way, CUT, "You owe nothing.")

    assert run.error.type == "IncompleteStreamError"


@pytest.mark.parametrize("way", WAYS)
def test_a_server_that_never_sends_a_reason_works_and_is_checked_once(ask, way):
    answers = [ask(way, Reply("All is well.", breaks_off=True)) for _ in range(2)]

    found = [(run.output["text"], shown, requests) for run, shown, requests in answers]
    assert found == [("All is well.", "All is well.", 2), ("All is well.", "All is well.", 1)]
