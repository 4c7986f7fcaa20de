"""A run's spans, as an OTLP receiver gets them."""

import json
import signal

import pytest
from opentelemetry import trace as otel

from stepwell._serving.telemetry import span_context
from tests.support.otlp import Receiver
from tests.support.probing import say
from tests.support.waiting import until
from tests.traces.recorded import rerun, trace_of

pytestmark = pytest.mark.processes("it kills the scheduler, and a process sets its tracer provider only once")


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(scope="module")
def service_env(receiver):
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.grpc_url, "OTEL_BSP_SCHEDULE_DELAY": "50"}


def test_parallel_nodes_a_pause_and_another_scheduler_make_one_trace_under_the_callers(chat, receiver):
    trace_id, caller = chat.id, "00f067aa0ba902b7"
    with otel.use_span(otel.get_current_span(span_context(trace_id, caller))):
        handle = chat.submit("forked", {"messages": []})
    assert handle.wait(60).reason == "INTERRUPT"
    until(lambda: any(span.name.endswith("SubmitRun") for span in receiver.of(trace_id)))
    chat.hold("confirmed")
    handle.resume("7")
    chat.crash_at("confirmed", signal.SIGKILL)
    run = chat.finish(handle)
    root = until(lambda: next((one for one in receiver.of(trace_id) if one.name == "invoke_agent forked"), None))
    names = {span.id: span.name for span in receiver.of(trace_id)} | {caller: "caller"}

    assert run.trace_id == trace_id
    assert sorted((names[span.parent], span.name) for span in receiver.of(trace_id)) == [
        ("/stepwell.v1.SchedulerService/SubmitRun", "invoke_agent forked"),
        ("caller", "/stepwell.v1.SchedulerService/SubmitRun"),
        ("execute_tool quote", "chat scripted"),
        ("invoke_agent forked", "chat scripted"),
        ("invoke_agent forked", "execute_tool quote"),
        ("invoke_agent forked", "execute_tool track"),
    ]
    assert not any(span.failed for span in receiver.of(trace_id))
    assert names[run.output["result"]] == "execute_tool quote"
    assert root.events[2:] == ["PAUSED (INTERRUPT)", *["QUEUED", "RUNNING"] * 2, "SUCCEEDED"]
    assert rerun(chat, run).divergence is None


def test_a_child_is_under_the_tool_that_started_it_and_spans_follow_the_conventions(chat, receiver):
    run = chat.run("clerk", say([["hand_off", {"text": "Hi."}]], "Done."), user="ann")
    until(lambda: sum(span.name == "invoke_agent clerk" for span in receiver.of(run.trace_id)) == 2)
    spans = {span.id: span for span in receiver.of(run.trace_id)}
    child = next(one for one in spans.values() if one.attributes.get("stepwell.run.id") != run.id and one.events)
    last = spans[trace_of(chat, run).steps[-1].id].attributes

    assert spans[child.parent].attributes["gen_ai.tool.call.result"] == "Hi."
    assert (last["gen_ai.operation.name"], last["gen_ai.conversation.id"], last["user.id"]) == (
        "chat",
        chat.id,
        "ann",
    )
    assert last["gen_ai.usage.output_tokens"] > 0
    assert [one["parts"][0]["type"] for one in json.loads(last["gen_ai.input.messages"])] == [
        *("text", "text", "tool_call", "tool_call_response")
    ]
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"] == [
        {"type": "reasoning", "content": "I should say Done."},
        {"type": "text", "content": "Done."},
    ]


def test_a_reply_that_is_cut_short_says_so(chat, receiver):
    run = chat.run("clerk", say({"content": "It is", "response_metadata": {"stop_reason": "max_tokens"}}))
    (span,) = until(lambda: [span for span in receiver.of(run.trace_id) if span.name == "chat scripted"])

    assert span.attributes["gen_ai.response.finish_reasons"] == ["length"]
    assert json.loads(span.attributes["gen_ai.output.messages"])[0]["finish_reason"] == "length"


def test_a_failed_run_and_its_retry_each_have_a_span(chat, receiver):
    handle = chat.submit("parser", {"messages": []})
    trace_id = handle.wait(60).trace_id
    handle.retry()
    handle.wait(60)
    until(lambda: sum(span.failed for span in receiver.of(trace_id)) == 2)
    roots = [span for span in receiver.of(trace_id) if span.failed]

    assert [span.events for span in roots] == [["QUEUED", "RUNNING", "FAILED (ERROR)"]] * 2
    assert [one.parent for one in receiver.of(trace_id) if one.name == "chat scripted"] == [one.id for one in roots]
