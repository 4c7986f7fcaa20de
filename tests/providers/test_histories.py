"""No edit of a request or a history leaves a session that its provider refuses."""

import itertools
import json

import pytest

from tests.providers.talks import APIS, LOOK_UP, broken_call, thought
from tests.support.provider import HttpError, Reply

REASONERS = ["claude", "responses", "chained", "gemini"]


def goes_on(session):
    """Two more turns work, and the second is neither refused nor sent without the reasoning of the first."""
    assert session.say("And now?", thought(LOOK_UP), thought("The same.")) == "The same."
    assert session.say("Thanks.", thought("Welcome.")) == "Welcome."
    assert session.provider.refusals == []
    if session.state["model"] == "claude":
        assert session.provider.requests[0]["messages"][-2]["content"][0]["type"] == "thinking"


@pytest.mark.slow
@pytest.mark.parametrize("model", REASONERS)
@pytest.mark.parametrize("reads_stream", [False, True])
def test_after_a_correction(talk, model, reads_stream):
    session = talk("talker", model, reads_stream=reads_stream)
    session.say("Hi", thought("Hello"))
    assert session.say("Where is it?", broken_call(model), thought(LOOK_UP), thought("Shipped.")) == "Shipped."
    goes_on(session)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["claude", "responses", "gemini"])
def test_after_a_loop_notice(talk, provider, model):
    session = talk("talker", model)
    provider.script = lambda messages: thought("I give up." if "Notice" in str(messages[-1]) else LOOK_UP)
    assert session.say("Where is it?") == "I give up."
    goes_on(session)


@pytest.mark.slow
@pytest.mark.parametrize("model", REASONERS)
def test_after_a_compaction_the_model_sees_only_the_view(talk, provider, model):
    session, seen = talk("forgetful", model), []

    def script(messages):
        seen.append(json.dumps(messages))
        return "<summary>GIST</summary>" if messages.request.model == "gpt-4o-mini" else thought("Noted.")

    provider.script = script
    for number in range(1, 8):
        assert session.say(f"turn{number}") == "Noted."
    assert [word in seen[-1] for word in ("turn1", "GIST", "turn2", "turn4", "turn6")] == [1, 1, 0, 0, 1]
    assert provider.refusals == []


@pytest.mark.parametrize("model", REASONERS)
def test_after_a_redaction(talk, model):
    session = talk("guarded", model)
    session.say("Hi", thought("Hello"))
    session.say("Whose?", Reply("Ann's.", reasoning="It is ann@example.com."))
    assert "ann@" not in session.say("Her address?", thought("It is ann@example.com."))
    by_address = {"name": "look_up", "args": {"order": 7, "buyer": "ann@example.com"}}
    assert session.say("Where is it?", thought(by_address), thought("Shipped.")) == "Shipped."
    goes_on(session)
    assert "ann@" not in json.dumps(session.provider.requests)


@pytest.mark.slow
@pytest.mark.parametrize("model", REASONERS)
def test_after_a_reply_that_ran_out_while_it_reasoned(talk, model):
    session = talk("talker", model)
    assert session.say("Why?", Reply(reasoning="Let me", finish="length")) == ""
    goes_on(session)


@pytest.mark.slow
@pytest.mark.parametrize("model", REASONERS)
def test_after_an_open_call_is_closed(talk, model):
    session = talk("talker", model)
    assert session.send("Refund it.", thought({"name": "refund", "args": {}})).state == "PAUSED"
    session.handle.cancel()
    goes_on(session)
    assert "Not run" in json.dumps(session.chat.session.state().values)


@pytest.mark.parametrize("model", REASONERS)
def test_after_a_run_that_failed_between_a_call_and_its_result(talk, model):
    session = talk("guarded", model)
    both = Reply(tool_calls=[LOOK_UP, {"name": "look_up", "args": {"order": 13}}], reasoning="Hm.")
    assert session.send("Where are they?", both).state == "FAILED"
    goes_on(session)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"), list(itertools.permutations(["chat", "responses", "claude", "gemini"], 2))
)
def test_after_a_fallback_in_the_middle_of_a_turn_and_back(talk, provider, first, second):
    session = talk(f"talker_or_{second}", first.replace("gemini", "gemini_once"))
    down = HttpError(503)
    replies = thought(LOOK_UP), down, thought(LOOK_UP), thought(LOOK_UP), down, thought("Shipped.")
    assert (session.say("Where is it?", *replies), provider.refusals) == ("Shipped.", [])
    assert (session.say("Thanks.", thought("Welcome.")), provider.refusals) == ("Welcome.", [])


def test_a_claude_that_must_open_its_turn_with_a_thought_finishes_anothers_turn_without(talk, provider):
    def opens_with_a_thought(request):
        thinks = request.body.get("thinking", {}).get("type") == "enabled"
        return thinks and request.body["messages"][1]["content"][0]["type"] != "thinking" and "Expected `thinking`"

    provider.rules = [opens_with_a_thought]
    assert talk("talker_or_thinker", "chat").say("Where is it?", LOOK_UP, HttpError(503), "Shipped.") == "Shipped."


@pytest.mark.slow
@pytest.mark.parametrize("model", APIS)
def test_after_a_call_that_was_left_open_in_the_middle(talk, provider, model):
    session = talk("talker", model)
    session.say("Hi", "Hello")
    call = {"type": "ai", "content": "", "tool_calls": [LOOK_UP | {"id": "call_1"}]}
    session.chat.session.update_state({"messages": ["Where is it?", call, "Never mind."]})
    session.say("Are you there?", "Yes.")
    assert "Outcome unknown" in json.dumps(provider.requests[-1])
    goes_on(session)


@pytest.mark.parametrize("model", ["claude", "gemini"])
def test_after_a_redaction_that_leaves_nothing_of_a_message(talk, model):
    session = talk("guarded", model)
    session.say("Hi", "Hello")
    assert session.say("swordfish", thought("Pardon?")) == "Pardon?"
    assert session.say("The password?", thought("swordfish")) == ""
    assert session.say("Again?", "swordfish ").strip() == ""
    goes_on(session)


def test_a_summary_never_parts_a_call_from_a_result_in_claudes_own_form(talk, provider):
    session = talk("forgetful", "claude")
    session.say("Hi", "Hello")
    call = {"type": "tool_use", "id": "toolu_1", "name": "look_up", "input": {"order": 7}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "shipped"}
    messages = ["And?", {"role": "ai", "content": "So."}] * 2 + ["Where is it?", {"role": "ai", "content": [call]}]
    messages += [{"role": "user", "content": [result]}, {"role": "ai", "content": "Shipped."}]
    session.chat.session.update_state({"messages": messages})
    assert (session.say("Thanks.", "GIST", "Welcome."), provider.refusals) == ("Welcome.", [])
    assert "Where is it?" in json.dumps(provider.requests[-1])
    for _ in range(2):
        session.say("More.", "GIST")
    assert "Result of a tool: shipped" in json.dumps(provider.requests[0])


def test_gemini_accepts_a_kept_call_after_a_kept_answer(talk, provider):
    key = {"key_turn": True}
    messages = [{"role": "user", "content": "No nuts.", **key}, {"role": "ai", "content": "Noted."}, "Where is it?"]
    messages.append({"role": "ai", "content": "", "tool_calls": [LOOK_UP | {"id": "call_1"}], **key})
    messages += [{"role": "tool", "content": "shipped", "tool_call_id": "call_1"}]
    messages += ["And?", {"role": "ai", "content": "That is all."}] * 3
    session = talk("forgetful", "gemini")
    session.say("Hi", "Hello")
    session.chat.session.update_state({"messages": messages})
    assert (session.say("Thanks.", "GIST", "Welcome."), provider.refusals) == ("Welcome.", [])
    assert "shipped" in json.dumps(provider.requests[-1])


STALE = {
    "claude": {
        "content": [{"type": "thinking", "thinking": "Hm.", "signature": "old"}, {"type": "text", "text": "Hello"}],
        "response_metadata": {"model_provider": "anthropic"},
    },
    "responses": {
        "content": [{"type": "reasoning", "id": "rs_0", "summary": []}, {"type": "text", "text": "Hello", "id": "m"}],
        "response_metadata": {"model_provider": "openai"},
    },
    "chained": {"content": "Hello", "response_metadata": {"model_provider": "openai", "id": "resp_expired"}},
    "gemini": {
        "content": [{"type": "text", "text": "Hello", "extras": {"signature": "b2xk"}}],
        "response_metadata": {"model_provider": "google_genai"},
    },
}


@pytest.mark.parametrize("model", STALE)
def test_a_session_that_is_already_refused_goes_on_and_keeps_its_transcript(talk, provider, model):
    session = talk("talker", model)
    session.say("Hi", "Hello")
    session.chat.session.update_state({"messages": ["Hi again", {"type": "ai", **STALE[model]}]})
    run = session.run("Where is it?", thought(LOOK_UP), thought("Shipped."))
    assert (len(provider.refusals), len(session.notices()), run.usage.steps) == (1, 1, 3)
    assert run.output["messages"][3]["content"] == STALE[model]["content"]
    goes_on(session)


@pytest.mark.parametrize(("earlier", "requests"), [("Hello", 1), (thought("Hello"), 2)])
def test_a_request_that_is_invalid_for_another_reason_fails_and_changes_nothing(talk, provider, earlier, requests):
    session = talk("talker", "claude")
    session.say("Hi", earlier)
    assert (session.send("Why?", HttpError(400)).state, len(provider.requests)) == ("FAILED", requests)
    refused = provider.requests[0]["messages"][1]
    session.say("Well?", "So.")
    assert provider.requests[0]["messages"][1] == refused
