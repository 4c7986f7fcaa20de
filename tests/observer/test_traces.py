import json
import time

import pytest

from stepwell._wire.spans import run_span_id
from stepwell.errors import InvalidArgument, RunNotFound, Unavailable
from stepwell.v1.checkpoint_pb2 import BeginDeletionRequest, EraseSessionRequest, SessionRef
from stepwell.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from stepwell.v1.feed_pb2 import ForgetTracesRequest, TraceRecord
from stepwell.v1.feed_pb2_grpc import FeedServiceStub, TraceAdminServiceStub
from stepwell.v1.trace_pb2 import CONTENT_EXPIRED, CONTENT_FULL, STEP_KIND_MODEL, STEP_KIND_TOOL
from stepwell_observer.collector import Collector
from stepwell_observer.tables import CONTENT
from tests.observer.recording import Recorder, page, stored_rows, whole
from tests.support.otlp import Receiver
from tests.support.waiting import eventually
from tests.toolgateway.held_runs import hold_run


async def test_steps_come_back_whole_and_in_order(observer, run, recorder):
    messages = [{"content": f"message {number}", "id": 2**62 + number} for number in range(300)]
    await recorder.commit(run, recorder.step("model", messages, "雪"), recorder.step("null", [], None))
    await recorder.commit(run, recorder.step("cut off", {"order": 7}))
    trace = await whole(observer, run)

    assert trace.run.id == run.id
    assert [(step.name, json.loads(step.input_json), step.HasField("output_json")) for step in trace.steps] == [
        ("model", messages, True),
        ("null", [], True),
        ("cut off", {"order": 7}, False),
    ]
    assert [json.loads(step.output_json) for step in trace.steps[:2]] == ["雪", None]


async def test_a_step_can_use_the_blobs_of_an_earlier_run(observer, run, recorder, connect, state):
    await recorder.commit(run, recorder.step("model", list(range(40))))
    await run.succeed()
    second = await hold_run(connect(state), run.lease.session_id)
    await recorder.commit(second, recorder.step("model", list(range(42))))

    assert [json.loads(step.input_json) for step in (await whole(observer, second)).steps] == [list(range(42))]


async def test_a_lost_blob_is_null(observer, run, recorder):
    step = recorder.step("model", ["kept", "lost"], "lost")
    del recorder.nodes[step.output_ref]
    await recorder.commit(run, step)
    (found,) = (await whole(observer, run)).steps

    assert (json.loads(found.input_json), found.output_json) == (["kept", None], "null")


async def test_pages_hold_every_step_once(observer, run, recorder):
    await recorder.commit(run, *(recorder.step(str(number), "x" * 20_000) for number in range(250)))
    pages = [await whole(observer, run)]
    while pages[-1].next_page_token:
        pages.append(await page(observer, run.id, pages[-1].next_page_token))

    assert [step.name for one in pages for step in one.steps] == [str(number) for number in range(250)]
    assert len(pages) == 3


async def test_steps_committed_during_an_outage_arrive_after_it(start_observer, run, recorder):
    for number in range(30):
        await recorder.commit(run, recorder.step(str(number), number))
    await start_observer()

    assert [step.input_json for step in (await whole(await start_observer(), run)).steps] == list(map(str, range(30)))


async def test_entries_that_are_delivered_twice_are_stored_once(
    start_observer, run, recorder, connect, state, database
):
    feed, deliveries = FeedServiceStub(connect(state).batched), []

    class LosesAcknowledgements:
        async def ReadFeed(self, request, **_):
            if request.acknowledged and len(deliveries) == 1:
                request.acknowledged.clear()
            if (response := await feed.ReadFeed(request)).entries:
                deliveries.append(response)
            elif deliveries:
                raise Unavailable("nothing more")
            return response

    await recorder.commit(run, recorder.step("only", 1))
    collector = Collector(database, LosesAcknowledgements())
    while len(deliveries) < 2:
        await collector.collect()

    assert deliveries[0].entries == deliveries[1].entries
    assert [step.name for step in (await whole(await start_observer(), run)).steps] == ["only"]


async def test_a_malformed_record_is_counted_as_missing_and_holds_nothing_up(observer, run, recorder):
    await run.commit(trace=b"\xff", traced_records=1)
    await recorder.commit(run, recorder.step("after", 1))

    assert [step.name for step in (await whole(observer, run, missing=1)).steps] == ["after"]


async def test_forgetting_removes_one_tenants_session(observer, run, recorder, connect, state, database_url):
    await recorder.commit(run, recorder.step("ours", 1))
    await whole(observer, run)
    ours = stored_rows(database_url)
    foreign, other = await hold_run(connect(state), run.lease.session_id, tenant="other"), Recorder()
    await other.commit(foreign, other.step("theirs", 2))
    await eventually(lambda: len(stored_rows(database_url)) > len(ours))
    with pytest.raises(RunNotFound):
        await page(observer, foreign.id)

    session = SessionRef(tenant="other", session_id=run.lease.session_id)
    await TraceAdminServiceStub(observer.batched).ForgetTraces(ForgetTracesRequest(session=session))
    assert stored_rows(database_url) == ours


async def test_an_erased_session_leaves_no_row(observer, run, recorder, connect, state, database_url):
    await recorder.commit(run, recorder.step("stored", 1))
    await whole(observer, run)
    assert stored_rows(database_url)
    await recorder.commit(run, recorder.step("perhaps still in the feed", 2))
    sessions = CheckpointServiceStub(connect(state).batched)
    session = SessionRef(tenant=run.lease.tenant, session_id=run.lease.session_id)
    await sessions.BeginDeletion(BeginDeletionRequest(session=session))
    await sessions.EraseSession(EraseSessionRequest(session=session))

    assert await eventually(lambda: not stored_rows(database_url))


async def test_a_run_without_steps_has_an_empty_trace_and_bad_requests_are_refused(observer, run):
    assert not (await whole(observer, run)).steps
    with pytest.raises(RunNotFound, match="is a UUID"):
        await page(observer, "seven")
    with pytest.raises(InvalidArgument, match="page_token '-1' is malformed"):
        await page(observer, run.id, "-1")


async def test_one_step_can_be_read_alone_and_all_without_their_content(observer, run, recorder):
    records = [recorder.step(name, "x" * 1_500_000, "out") for name in "abc"]
    for record in records:
        record.step.id, record.step.content = record.step.name, CONTENT_FULL
    await recorder.commit(run, *records, TraceRecord(decision={"source": "retry", "step_id": "b"}))
    await whole(observer, run)
    outline, alone = await page(observer, run.id, without_content=True), await page(observer, run.id, step_id="b")

    assert [(step.id, step.input_json, step.content) for step in outline.steps] == [(id, "", 0) for id in "abc"]
    assert ([step.output_json for step in alone.steps], len(alone.decisions)) == (['"out"'], 1)


async def test_content_past_its_retention_is_gone_and_its_step_stays(observer, run, recorder, database_url):
    await recorder.commit(run, recorder.step("old", "private", "private"), content_bucket=int(time.time()) - 1)
    (step,) = (await whole(observer, run)).steps

    assert (step.name, step.input_json, step.content) == ("old", "", CONTENT_EXPIRED)
    assert stored_rows(database_url, CONTENT) == []

    await recorder.commit(run, recorder.step("new", "kept", "kept"), content_bucket=int(time.time()) + 3600)
    assert await eventually(lambda: stored_rows(database_url, CONTENT))


async def test_spans_go_over_http_too_and_by_default_without_content(start_observer, run, recorder, monkeypatch):
    record = recorder.step("pay", "private", "private")
    record.step.id, record.step.kind = "ab" * 8, STEP_KIND_TOOL
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{receiver.http_url}/api/public/otel")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "HTTP/protobuf")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20cGs6c2s=")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
        await start_observer()
        approval = TraceRecord(decision={"source": "approval", "message": "bo approved pay: private"})
        await recorder.commit(run, record, approval, trace_id=run.id.replace("-", ""), span_id=run_span_id(run.id, 0))
        await run.succeed()
        await eventually(lambda: len(receiver.spans) == 3)
    step, decision, root = receiver.spans

    assert (step.name, step.trace, step.parent, root.parent) == ("execute_tool pay", root.trace, root.id, "")
    assert "private" not in repr(receiver.spans)
    assert decision.attributes["stepwell.decision"] == "bo approved pay"
    assert {(path, headers["Authorization"]) for path, headers in receiver.posts} == {
        ("/api/public/otel/v1/traces", "Basic cGs6c2s=")
    }


async def test_neither_long_prompts_nor_an_odd_record_cost_other_spans(start_observer, run, recorder, monkeypatch):
    prompts = [["no message"], *([{"type": "human", "content": "雪" * size}] for size in [300_000] * 6 + [400_000])]
    records = [recorder.step("model", prompt) for prompt in prompts]
    for number, record in enumerate(records, 1):
        record.step.id, record.step.kind = f"{number:016x}", STEP_KIND_MODEL
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.grpc_url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "500")
        await recorder.commit(run, *records, trace_id=run.id.replace("-", ""), span_id=run_span_id(run.id, 0))
        await start_observer(traces={"export_content": True})
        await eventually(lambda: len(receiver.spans) == 7)
    *whole_ones, too_long = (span.attributes["gen_ai.input.messages"] for span in receiver.spans)

    assert [len(json.loads(text)[0]["parts"][0]["content"]) for text in whole_ones] == [300_000] * 6
    assert too_long.endswith("bytes, left out)")


@pytest.mark.parametrize(
    ("name", "attributes", "exported"),
    [("", "", "stepwell"), ("", ",service.name=desk", "desk"), ("shop", ",service.name=desk", "shop")],
)
async def test_the_standard_variables_name_the_service(start_observer, run, monkeypatch, name, attributes, exported):
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.grpc_url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
        monkeypatch.setenv("OTEL_SERVICE_NAME", name)
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"team=billing{attributes}")
        await start_observer()
        await run.succeed()
        (span,) = await eventually(lambda: receiver.spans)

    assert (span.resource["service.name"], span.resource["team"]) == (exported, "billing")
