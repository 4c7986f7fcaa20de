"""Budgets, limits, retries, guardrails and replay, for calls through the providers' own SDKs."""

import contextlib
import json
import socket
import threading
import uuid

import openai
import pytest
from langgraph.types import interrupt

from stepwell.testing import tool_call
from stepwell.tools import tool
from tests.sdks.clients import KEY, MODELS, MODES, steady
from tests.sdks.outcomes import REPLY, assert_billed, every_format, failure, notices, output, whole_and_streamed
from tests.support.provider import HttpError, Reply, Tokens

AT_ONCE = {"retry-after-ms": "1"}
ADDRESS = "ann@example.com"
LEAKING = Reply(f"Write to {ADDRESS} today.", [tool_call("mail", to=ADDRESS)], reasoning=f"It is {ADDRESS}.")


@pytest.fixture
def budget(deployment):
    """Give a new user a budget, and give the options that submit as that user."""

    def limit(**limits):
        deployment.client.set_budget("user", user := uuid.uuid4().hex, **limits)
        return {"user": user}

    return limit


@every_format
@whole_and_streamed
def test_sixty_calls_stop_at_a_budget_whatever_the_graph_catches(provider, clients, start, budget, api, mode):
    provider.answer(Reply("Yes", tokens=Tokens(1000, 100)))
    text = "word " * 700

    async def work():
        for _ in range(60):
            with contextlib.suppress(Exception):
                await clients.aask(api, True, text, usage=False) if "stream" in mode else clients.ask(api, text=text)

    handle = start(work, **budget(tokens=4000))

    assert (failure(handle).reason, len(provider.received), provider.total_tokens) == ("BUDGET", 3, 3300)
    assert_billed(handle, provider)


def test_a_streams_usage_is_asked_for_under_a_budget_and_the_graph_never_sees_that(provider, clients, start, budget):
    def work():
        return clients.ask("chat", True, usage=False).get("usage")

    handle = start(work, **budget(tokens=10**6))
    assert output(handle) is None
    assert_billed(handle, provider)

    provider.rules.append(lambda request: "unknown parameter stream_options" * ("stream_options" in request.body))
    handle = start(work, **budget(tokens=10**6))
    assert output(handle) is None
    assert handle.get().usage.estimated


def test_calls_count_as_steps_but_the_sdks_own_retries_do_not(provider, clients, start):
    provider.answer(HttpError(500, headers=AT_ONCE), HttpError(429, headers=AT_ONCE), "Yes")

    handle = start(lambda: [clients.ask("chat") for _ in range(3)], "short")

    assert (failure(handle).reason, len(provider.received)) == ("MAX_STEPS", 4)
    tries = [(step.try_number, bool(step.error)) for step in handle.trace().steps]
    assert tries == [(1, True), (2, True), (3, False), (1, False)]
    assert_billed(handle, provider)


@whole_and_streamed
@pytest.mark.parametrize(("agent", "tries"), [("plain", 3), ("retrying", 2)])
@pytest.mark.parametrize("api", ["chat", "anthropic", "gemini"])
def test_either_the_sdk_retries_or_stepwell_does(provider, clients, start, api, mode, agent, tries):
    provider.answer(HttpError(500, headers=AT_ONCE))
    own = {"http_options": {"retry_options": {"attempts": 3, "initial_delay": 0.001, "jitter": 0.001}}}

    run = failure(start(clients.asking(api, mode, **own if api == "gemini" else {}), agent))

    assert (len(provider.received), run.usage.total_tokens) == (tries, 0)
    assert run.error.type == ("ServerError" if api == "gemini" else "InternalServerError")


@pytest.mark.parametrize(
    ("agent", "headers", "tries"), [("retrying", {}, 2), ("plain", {"x-should-retry": "false"}, 1)]
)
def test_the_sdk_does_not_retry_a_replayed_error_that_it_did_not_retry(provider, clients, start, agent, headers, tries):
    provider.answer(*[HttpError(500, headers=AT_ONCE | headers)] * tries, "Plan B", "Plan A after all")

    def work():
        try:
            reply = clients.ask("chat")
        except openai.InternalServerError:
            reply = clients.ask("chat", text="Another way")
        interrupt("Go on?")
        return reply["choices"][0]["message"]["content"]

    (handle := start(work, agent)).wait(30)
    handle.resume("yes")

    assert (output(handle), len(provider.received)) == ("Plan B", tries + 1)


def test_the_sdk_does_not_repeat_stepwells_tries_at_a_server_that_is_down(start):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}", api_key=KEY, max_retries=1)
        handle = start(lambda: client.responses.create(model="gpt-5", input="Hi"), "retrying")

        assert (failure(handle).error.type, len(handle.trace().steps)) == ("APIConnectionError", 2)


def test_the_agents_timeout_is_the_sdks_own_error(provider, clients, start):
    answered = threading.Event()
    provider.script = lambda _: answered.wait(30) and "Late"
    client = clients.of("chat").with_options(max_retries=0)

    run = failure(start(lambda: client.responses.create(model="gpt-5", input="Hi"), "impatient"))
    answered.set()

    assert (run.error.type, run.usage.estimated) == ("APITimeoutError", True)


@every_format
def test_an_error_inside_a_stream_is_retried_only_before_its_first_text(provider, clients, start, api):
    def ending():
        try:
            return clients.ask(api, True) and "whole"
        except Exception as error:
            return type(error).__name__

    provider.answer(Reply(error=HttpError(503)), "Yes")
    assert (output(start(ending, "retrying")), len(provider.received)) == ("whole", 2)

    provider.answer(Reply("It is so", error=HttpError(503)))
    alone, handle = ending(), start(ending, "retrying")
    assert (output(handle), len(provider.received)) == (alone, 2) and alone != "whole"
    (step,) = handle.trace().steps
    assert step.error.type == "ProviderError" and step.usage.output_tokens > 0

    provider.answer(Reply(f"It is {ADDRESS}", error=HttpError(503)))
    handle = start(ending, "redacting")
    assert output(handle) == alone and ADDRESS not in repr(handle.trace())


def test_a_request_is_never_edited_and_the_run_names_the_settings_that_would(provider, clients, start):
    provider.answer(Reply(tool_calls=[{"name": "mail", "raw": '{"to": '}]), HttpError(500, headers=AT_ONCE))

    def work():
        reply = clients.ask("chat", text="word " * 5000)
        with pytest.raises(openai.InternalServerError):
            clients.ask("chat", text="word " * 5000)
        return reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]

    handle = start(work, "elaborate")
    assert output(handle) == '{"to": '
    assert provider.requests == provider.requests[:1] * 4
    assert [one.partition(",")[0] for one in notices(handle)] == [
        "agents.elaborate.memory does not apply to gpt-5",
        "agents.elaborate.models.fallbacks does not apply to gpt-5",
        "agents.elaborate.models.stream does not apply to gpt-5",
    ]


@every_format
@pytest.mark.parametrize("mode", MODES[1:3])
def test_a_guardrail_redacts_the_text_the_thoughts_and_the_calls(provider, clients, start, api, mode):
    provider.answer(LEAKING)

    handle = start(clients.asking(api, mode), "redacting")

    got = json.dumps(output(handle))
    assert ADDRESS not in got + repr(handle.trace())
    (step,) = handle.trace().steps
    replacement = step.output["tool_calls"][0]["args"]["to"]
    assert f"Write to {replacement} today." in got and got.count(replacement) >= 2
    assert_billed(handle, provider)


@every_format
def test_a_stream_that_a_guardrail_has_held_back_and_passed_is_the_same_reply(provider, clients, start, api):
    provider.answer(REPLY)
    assert steady(output(start(clients.asking(api, MODES[-1]), "redacting"))) == steady(clients.ask(api, True))


@every_format
@pytest.mark.parametrize(("agent", "text"), [("blocking", LEAKING.text), ("blocking_calls", "At once.")])
def test_the_graph_reads_none_of_what_a_guardrail_blocks(provider, clients, start, api, agent, text):
    provider.answer(Reply(text, LEAKING.tool_calls))
    read = []

    def work():
        opened = clients.begin(api, True)
        with contextlib.closing(opened) if api == "gemini" else opened as stream:
            read.extend(map(repr, stream))

    handle = start(work, agent)

    assert failure(handle).reason == "GUARDRAIL"
    assert "ann@" not in "".join(read) and bool(read) == (agent == "blocking_calls")
    assert_billed(handle, provider)


def answer_a_call(clients, api, result):
    """Ask, and give the model the result of the call that it then makes."""
    reply, client, model = clients.begin(api, False), clients.of(api), MODELS[api]
    hello = {"role": "user", "content": "Hello"}
    if api == "chat":
        message = reply.choices[0].message.to_dict()
        answer = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result()}
        client.chat.completions.create(model=model, messages=[hello, message, answer])
    elif api == "responses":
        answer = {"type": "function_call_output", "call_id": reply.output[-1].call_id, "output": result()}
        client.responses.create(model=model, previous_response_id=reply.id, input=[answer])
    elif api == "anthropic":
        answer = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": result()}
        turns = [hello, {"role": "assistant", "content": reply.content}, {"role": "user", "content": [answer]}]
        client.messages.create(model=model, messages=turns, max_tokens=500)
    else:
        answer = {"function_response": {"name": reply.function_calls[0].name, "response": {"text": result()}}}
        turns = ["Hello", reply.candidates[0].content, {"role": "user", "parts": [answer]}]
        client.models.generate_content(model=model, contents=turns)


@every_format
def test_a_guardrail_on_results_blocks_what_it_cannot_redact(provider, clients, start, api):
    def run(name, result):
        provider.answer(tool_call(name), "Done")
        handle = start(lambda: answer_a_call(clients, api, result), "redacting_results")
        return handle.wait(30), ADDRESS in repr((provider.requests, handle.trace())), len(provider.requests)

    @tool(effect="read")
    def look_up_address():
        return ADDRESS

    blocked, *seen = run("mail", lambda: ADDRESS)
    assert (blocked.reason, seen) == ("GUARDRAIL", [False, 1])
    assert "'emails' blocked the result of 'mail'" in blocked.error.message
    for name, result, is_sent in [
        ("mail", lambda: "Sent", False),
        ("look_up_address", look_up_address, False),
        ("not_covered", lambda: ADDRESS, True),
    ]:
        passed, *seen = run(name, result)
        assert (passed.state, seen) == ("SUCCEEDED", [is_sent, 2]), passed.error


@every_format
@pytest.mark.parametrize(("mode", "agent"), [(MODES[0], "plain"), (MODES[-1], "plain"), (MODES[-1], "redacting")])
def test_a_node_that_starts_again_gets_its_replies_for_free(provider, clients, start, api, mode, agent):
    provider.answer(LEAKING, "Another")
    seen = []

    async def work():
        seen.append([await clients.aask(api, True) if "stream" in mode else clients.ask(api) for _ in range(2)])
        return interrupt("Send it?")

    handle = start(work, agent)
    assert handle.wait(30).state == "PAUSED"
    handle.resume("yes")

    assert (output(handle), len(provider.received)) == ("yes", 2)
    assert seen[0] == seen[1] and seen[0][0] != seen[0][1]
    assert [step.replayed for step in handle.trace().steps] == [False, False, True, True]
    assert "stepwell_wire" not in repr(handle.trace())
    assert_billed(handle, provider)
