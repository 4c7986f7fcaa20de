import threading

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from stepwell import Client
from stepwell.errors import InvalidArgument, WebhookNotFound
from tests.http.conftest import SECRET
from tests.http.receiver import receiving
from tests.support.waiting import until


def arrived(receiver, run_id, path, count):
    until(lambda: len(receiver.about(run_id, path)) >= count)
    return receiver.about(run_id, path)


def given_up(grpc):
    return until(lambda: [one for one in grpc.webhooks() if one.retry_time is None])


def test_a_child_run_tells_nobody_and_its_question_is_answered_through_its_parent(sdk, grpc, thread, receiver):
    (asked,) = sdk.runs.wait(thread, "boss", input={"mode": "ask"}, webhook=f"{receiver.url}/boss")["__interrupt__"]
    assert sdk.threads.get_state(thread)["tasks"][0]["interrupts"] == [asked]

    assert sdk.runs.wait(thread, "boss", command={"resume": "yes"})["log"] == ["first", "yes"]

    (parent,) = grpc.runs(session=thread)
    assert {one.json["type"] for one in arrived(receiver, parent.id, "/boss", 2)} == {"run.paused", "run.succeeded"}
    arrived(receiver, parent.id, "/all", 2)
    assert [one for one in receiver.deliveries if one.json["run_id"] == parent.child_run_ids[0]] == []


def test_a_pause_and_an_end_are_each_told_and_signed(grpc, receiver, tenant, cli, monkeypatch):
    monkeypatch.setenv("STEPWELL_WEBHOOKS__SECRET", SECRET)
    own = Webhook(cli("webhooks", "secret", "--tenant", tenant).out.strip())
    run = grpc.submit("flow", {"mode": "ask"}, user="ann", webhook=f"{receiver.url}/own?token=1")
    arrived(receiver, run.id, "/own?token=1", 1)
    run.resume("yes")

    deliveries = arrived(receiver, run.id, "/own?token=1", 2)

    paused, ended = (own.verify(one.body, one.headers) for one in deliveries)
    assert (paused["type"], paused["data"]["reason"]) == ("run.paused", "INTERRUPT")
    assert paused["data"]["interrupts"][0]["value"] == {"sure": "?"}
    assert (ended["type"], ended["values"]["log"]) == ("run.succeeded", ["first", "yes"])
    assert [ended["data"][name] for name in ("tenant", "user_id", "segment")] == [tenant, "ann", 2]
    assert deliveries[0].headers["webhook-id"] != deliveries[1].headers["webhook-id"]
    operators = [Webhook(SECRET).verify(one.body, one.headers) for one in arrived(receiver, run.id, "/all", 2)]
    assert sorted(one["type"] for one in operators) == ["run.paused", "run.succeeded"]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(deliveries[0].body, deliveries[0].headers)


def test_a_receiver_written_for_langgraph_finds_the_run(sdk, thread, receiver):
    assistant = sdk.assistants.create("flow")["assistant_id"]
    sdk.runs.wait(thread, assistant, input={"mode": "nested"})
    run = sdk.runs.create(
        thread, assistant, command={"resume": "fail"}, webhook=f"{receiver.url}/lg", metadata={"n": 1}
    )

    (told,) = arrived(receiver, sdk.runs.list(thread)[-1]["run_id"], "/lg", 1)

    same = ("run_id", "thread_id", "assistant_id", "metadata")
    assert [told.json[name] for name in same] == [run[name] for name in same]
    assert (told.json["status"], told.json["error"]["message"]) == ("error", "it broke")


def test_a_failing_one_is_tried_again_listed_and_sent_again_on_request(stepwell, grpc, key, receiver, cli, monkeypatch):
    monkeypatch.setenv("STEPWELL_API_KEY", key)
    receiver.answers["/down"] = 503, {"Set-Cookie": "session=1"}
    run = grpc.submit("sum", [1], webhook=f"{receiver.url}/down")

    (failed,) = given_up(grpc)

    assert (failed.run_id, failed.failures, failed.error) == (run.id, 3, "HTTP 503")
    assert all(word in cli("webhooks").out for word in (failed.id, "given up", "HTTP 503"))
    with Client(stepwell.address, stepwell.key(tenant="other", role="admin")) as other:
        assert list(other.webhooks()) == []
        with pytest.raises(WebhookNotFound):
            other.retry_webhook(failed.id)
    del receiver.answers["/down"]
    assert cli("webhooks", "retry", failed.id).status == 0
    until(lambda: not list(grpc.webhooks()))
    tries = receiver.about(run.id, "/down")
    assert [(one.headers["webhook-id"], one.headers.get("Cookie")) for one in tries] == [(failed.id, None)] * 4


def test_it_goes_to_no_other_host_and_follows_no_redirect(grpc, receiver):
    with receiving() as unlisted:
        with pytest.raises(InvalidArgument, match="allowed_hosts"):
            grpc.submit("sum", [1], webhook=unlisted.url)
        receiver.answers["/moved"] = 307, {"Location": unlisted.url}
        grpc.submit("sum", [1], webhook=f"{receiver.url}/moved")

        assert given_up(grpc)[0].error == "HTTP 307, a redirect, which is never followed"
        assert (unlisted.deliveries, len(list(grpc.runs()))) == ([], 1)


def test_a_slow_receiver_holds_up_no_other(grpc, receiver):
    go = threading.Event()
    receiver.answers["/slow"] = lambda: (go.wait(60) and 204, {})
    slow = grpc.submit("sum", [1], session="s", webhook=f"{receiver.url}/slow")
    arrived(receiver, slow.id, "/slow", 1)

    quick = grpc.submit("sum", [2], session="s", webhook=f"{receiver.url}/quick")

    assert arrived(receiver, quick.id, "/quick", 1)[0].json["values"] == 4
    go.set()
