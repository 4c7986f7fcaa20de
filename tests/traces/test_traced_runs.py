"""What a run's trace holds, and what it must not."""

import json
import time
from datetime import timedelta

import pytest
from sqlalchemy import select

from stepwell._archive.keys import SessionName
from stepwell._cli import execute
from stepwell.errors import NotReplayable
from stepwell_observer.packs import unpack
from stepwell_observer.tables import CONTENT
from tests.support.checks import nonempty
from tests.support.probing import say
from tests.support.sql import connected
from tests.traces.recorded import approved, rerun, trace_of

PRIVATE = "ann@example.com ACC-991"


def decisions(trace):
    return [(decision.source, decision.message) for decision in trace.decisions]


def stored_by_observer(chat):
    """The session's blobs, by their bucket."""
    query = select(CONTENT.c.bucket, CONTENT.c.pack).where(CONTENT.c.session_key == SessionName("default", chat.id).key)
    buckets = {}
    with connected(chat.deployment.database_url) as connection:
        for bucket, pack in connection.execute(query):
            buckets.setdefault(bucket, []).extend(unpack(pack))
    return buckets


class TestSteps:
    def test_a_step_has_what_the_model_saw_after_compaction_and_its_reasoning(self, chat):
        runs = [chat.run("forgetful", say(f"reply {number}")) for number in range(5)]
        traces = [trace_of(chat, run) for run in runs]
        last = traces[-1].steps[-1]

        assert "They talked." in json.dumps(last.input)
        assert len(last.input) < len(runs[-1].output["messages"])
        assert (last.reasoning, last.content) == ("I should say reply 4", "FULL")
        assert "memory" in {source for trace in traces for source, _ in decisions(trace)}

    def test_each_try_is_a_step_and_the_pause_between_them_is_waiting(self, chat):
        trace = trace_of(chat, chat.run("clerk", say([["flaky", {}]], "Done.")))
        first, second = trace.steps[1:3]

        assert [(step.try_number, bool(step.error)) for step in (first, second)] == [(1, True), (2, False)]
        assert first.error.message == "ann@example.com is busy"
        assert second.wait >= timedelta(milliseconds=90)
        assert second.start_time >= first.start_time + first.wait + first.duration - timedelta(microseconds=3)
        assert [(one.source, one.step_id) for one in trace.decisions] == [("retry", first.id)]

    def test_an_auditor_sees_who_approved_a_call_and_why(self, chat, capsys):
        run = approved(chat, arguments={"amount": 9}, comment="a tenth will do", user="bo")
        trace = trace_of(chat, run)

        assert decisions(trace) == [
            ("approval", "pay waits for a person's approval"),
            ("approval", "bo approved pay, with edited arguments: a tenth will do"),
        ]
        assert [one.reason or one.state for one in trace.phases] == [
            *("QUEUED", "RUNNING", "APPROVAL", "QUEUED", "RUNNING", "SUCCEEDED")
        ]
        assert execute(["replay", run.id]) == 0
        story = capsys.readouterr().out
        words = ("PAUSED (APPROVAL)", "bo approved pay", 'pay {"amount": 9} returns: paid 9', "reasons: I should say")
        assert sorted(words, key=story.index) == list(words)

    def test_a_guardrails_decisions_are_traced_and_name_their_step(self, chat):
        trace = trace_of(chat, chat.run("guarded", say([["track", {"order": "7"}]], "Not shipped.")))

        assert [(one.message.partition("part of ")[2], one.step_id) for one in trace.decisions] == [
            ("the input", ""),
            ("the result of 'track'", trace.steps[1].id),
        ]

    def test_handoffs_share_the_conversation_that_they_return(self, chat):
        chat.run(
            "clerk", {"messages": [*map(str, range(60)), "A long story.", *map(str, range(60)), *say(".")["messages"]]}
        )
        runs = [chat.run("clerk", say([["hand_over", {}]], ".")) for _ in range(4)]
        result = trace_of(chat, runs[-1]).steps[1].output

        assert result["update"]["messages"] == runs[-1].output["messages"][:-2] + result["update"]["messages"][-1:]
        # As a message, in a result, and in the result's replayable form. A second bucket may have begun.
        assert max(repr(bucket).count("A long story.") for bucket in stored_by_observer(chat).values()) <= 3
        assert rerun(chat, runs[-1]).divergence is None

    def test_runs_are_found_by_user_agent_tool_and_time(self, chat, capsys):
        before, wanted = (
            chat.run("clerk", say([[name, {"order": "7"}]], "."), user=chat.id) for name in ("flaky", "track")
        )
        chat.run("silent", say([["track", {"order": "7"}]], "."), user=chat.id)

        assert execute(["runs", "--user", chat.id, "--agent=clerk", "--tool=track", "--since=1h", "--json"]) == 0
        assert [run["id"] for run in json.loads(capsys.readouterr().out)] == [wanted.id]
        assert [run.id for run in chat.client.runs(user=chat.id, until=wanted.create_time)] == [before.id]


class TestContent:
    def test_redacted_content_never_reaches_the_observer(self, chat):
        run = chat.run("redacted", say([["track", {"order": PRIVATE}], ["flaky", {}]], PRIVATE))
        trace = trace_of(chat, run)

        assert run.output["messages"][-1]["content"] == PRIVATE
        assert trace.steps[-1].reasoning == "I should say [REDACTED_EMAIL] [REDACTED]"
        assert [step.error.message for step in trace.steps if step.error] == ["[REDACTED_EMAIL] is busy"]
        assert not any(word in repr(nonempty(stored_by_observer(chat))) for word in PRIVATE.split())
        with pytest.raises(NotReplayable, match="whole content"):
            rerun(chat, run)

    def test_keys_ids_addresses_and_log_probabilities_are_redacted_too(self, chat):
        image = {"type": "image_url", "image_url": {"url": "https://shop.test/?user=cy@example.com"}}
        extras = {"ann@example.com": 1, "bo@example.com": 4111111111111111.0, "logprobs": ["di", "@example", ".com"]}
        first = {"role": "user", "content": [image], "id": "ed@example.com", **extras}
        (step,) = trace_of(chat, chat.run("redacted", {"messages": [first, *say(".")["messages"]]})).steps

        assert step.input[1]["additional_kwargs"] == {
            "[REDACTED_EMAIL]": 1,
            "[REDACTED_EMAIL] 2": "[REDACTED_CREDIT_CARD].0",
        }
        assert "@example" not in repr(nonempty(stored_by_observer(chat)))

    def test_a_session_that_changes_to_a_redacting_agent_shares_no_whole_message_with_it(self, chat):
        chat.run("clerk", say(PRIVATE))

        assert "example.com" not in repr(nonempty(trace_of(chat, chat.run("redacted", say("Bye."))).steps))

    def test_with_capture_off_a_step_keeps_its_figures(self, chat, capsys):
        run = chat.run("silent", say([["flaky", {}]], PRIVATE))
        steps = trace_of(chat, run).steps

        assert {(step.content, step.input, step.output, step.reasoning) for step in steps} == {("OFF", None, None, "")}
        assert (steps[1].error.type, steps[1].error.message) == ("ToolError", "")
        assert steps[0].usage.total_tokens > 0
        assert stored_by_observer(chat) == {}
        assert execute(["replay", run.id]) == 0
        assert capsys.readouterr().out.endswith("were not captured]\n")

    def test_content_expires_by_itself_and_goes_with_its_session(self, chat):
        trace_of(chat, chat.run("clerk", say("Hello.")))
        (bucket,) = stored_by_observer(chat)
        lifetime = bucket - time.time()
        chat.session.delete()

        assert 3500 < lifetime <= 4501
        assert stored_by_observer(chat) == {}
