"""Agents as the A2A SDK's client meets them. These share one deployment, of two schedulers."""

import asyncio
import base64
import json

import pytest
import redis
from a2a.client.errors import A2AClientError
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, Parse
from standardwebhooks import Webhook

from stepwell import Client
from stepwell._config.webhooks import WebhookSettings
from stepwell_scheduler.a2a_api import listing
from stepwell_scheduler.a2a_api.sizes import MAX_VALUES
from stepwell_scheduler.app.reader import RunReader
from tests.a2a_api.conftest import SECRET, both
from tests.a2a_api.peer import CARD, collect, sending, shown, state, text
from tests.docs.pages import snippet
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def schedulers():
    return 2


def pushes(receiver, task):
    return [one for one in receiver.deliveries if one.json["task"]["id"] == task.id]


def test_each_agent_has_a_card_at_each_of_its_addresses(stepwell, http):
    answer = http.get(f"/a2a/support/{CARD}")
    card = Parse(answer.text, a2a.AgentCard())

    assert (card.name, card.description) == ("support", "Answers questions about orders.")
    assert [(one.protocol_binding, one.url, one.tenant) for one in card.supported_interfaces] == [
        ("JSONRPC", f"{stepwell.http}/a2a/support", ""),
        ("GRPC", stepwell.address, "support"),
    ]
    assert card.capabilities.streaming and card.capabilities.push_notifications and "bearer" in card.security_schemes
    for path in ("/a2a/support/.well-known/agent.json", f"/{CARD}?assistant_id=support"):
        assert http.get(path).json() == answer.json()
    assert http.get(answer.url, headers={"if-none-match": answer.headers["etag"]}).status_code == 304
    assert '"url": "https://' in http.get(answer.url, headers={"x-forwarded-proto": "https"}).text
    assert '"count"' in http.get(f"/a2a/form/{CARD}").json()["skills"][0]["description"]
    assert [http.get(path).status_code for path in (f"/{CARD}", f"/a2a/nobody/{CARD}")] == [422, 404]


async def test_an_assistant_is_an_agent_too(stepwell, key, peer_of):
    with Client(stepwell.address, key) as client:
        assistant = client.create_assistant("support", name="Desk").id
        peer = await peer_of(assistant)
        task = await peer.send("ask size", contextId="c")

        assert text((await peer.send("big", taskId=task.id)).status.message) == "Anything else?"
        assert [(run.id, run.session, run.assistant) for run in client.runs()] == [(task.id, "c", assistant)]


@both
async def test_a_task_is_a_run_in_its_context_and_any_scheduler_serves_it(peer, peer_of):
    first = await peer.send("hello", id="m1")
    other = await peer_of("support", scheduler=1)
    second = await other.send("again", id="m1", contextId=first.context_id)

    assert (state(second), text(*second.artifacts)) == ("COMPLETED", "Message 2 says again")
    assert [(one.role, text(one)) for one in second.history] == [
        (a2a.ROLE_USER, "again"),
        (a2a.ROLE_AGENT, "Message 2 says again"),
    ]
    assert second.history[0].message_id == "m1"
    assert await other.get(first) == first
    assert [len((await peer.get(first, history_length=most)).history) for most in (0, 1)] == [0, 1]
    with pytest.raises(errors.TaskNotFoundError):
        await (await peer_of("form")).get(first)
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await peer.send("more", taskId=first.id)


@both
async def test_data_keeps_its_whole_numbers(peer_of):
    peer = await peer_of("form")

    small = await peer.send({"data": {"count": 21}}, id="m", metadata={"from": "shop"})
    large = await peer.send({"data": {"count": 2**53 - 1}})

    about = {"message_id": "m", "metadata": {"from": "shop"}, "reference_task_ids": []}
    assert MessageToDict(small.artifacts[0].parts[0].data) == {"count": 42, "seen": ["int", about]}
    assert json.loads(text(*large.artifacts))["count"] == 2**54 - 2


async def test_large_data_goes_as_a_file_and_comes_back_as_data(peer_of):
    data = {"count": [1] * (MAX_VALUES + 1)}
    file = {"raw": base64.b64encode(json.dumps(data).encode()).decode(), "mediaType": "application/json"}

    task = await (await peer_of("form")).send(file)

    assert len(task.artifacts[0].parts[0].data.struct_value["count"]) == 2 * len(data["count"])


async def test_a_chat_takes_and_gives_files(peer):
    image = {"raw": base64.b64encode(b"png").decode(), "mediaType": "image/png", "filename": "a.png"}

    task = await peer.send("look", image)

    assert [MessageToDict(part) for part in task.artifacts[0].parts] == [{"text": "look"}, image]


@both
async def test_a_message_that_is_sent_twice_acts_once(peer):
    task, twin = await asyncio.gather(*(peer.send("ask size", id="m1") for _ in range(2)))
    streamed = await collect(peer.stream("ask size", id="m1"))
    answers = await asyncio.gather(*(peer.send("big", id="m2", taskId=task.id) for _ in range(3)))
    late = await peer.send("big", id="m2", taskId=task.id)

    assert task.id == twin.id == streamed[0].task.id and (await peer.list()).total_size == 1
    assert {text(one.status.message) for one in (*answers, late)} == {"Anything else?"}
    done = await peer.send({"data": {"resume": "no"}}, taskId=task.id)
    assert text(*done.artifacts) == "The result is big and no"


@both
async def test_a_stream_ends_with_the_reply_once(peer, gate):
    stream = peer.stream(f"wait {gate}")
    events = [await anext(stream)]
    while shown(events) != "One moment.":
        events.append(await anext(stream))
    gate.touch()
    events += await collect(stream)

    assert events[0].HasField("task") and state(events[-1].status_update) == "COMPLETED"
    assert shown(events) == "The result is opened" and events[-2].artifact_update.last_chunk
    assert "".join(text(one.artifact_update.artifact) for one in events) == "One moment.The result is opened"


@both
async def test_a_client_that_hangs_up_resubscribes_at_another_scheduler(peer, peer_of, gate):
    stream = peer.stream(f"wait {gate}")
    task = (await anext(stream)).task
    await stream.aclose()

    again = (await peer_of("support", scheduler=1)).subscribe(a2a.SubscribeToTaskRequest(id=task.id))
    events = [await anext(again)]
    gate.touch()
    events += await collect(again)

    assert (shown(events), state(events[-1].status_update)) == ("The result is opened", "COMPLETED")
    with pytest.raises(errors.UnsupportedOperationError):
        await collect(peer.subscribe(a2a.SubscribeToTaskRequest(id=task.id)))


@both
async def test_a_client_that_stops_waiting_leaves_its_task_and_no_waiter(peer, gate, monkeypatch):
    waiters, wait = set(), RunReader.wait

    async def noted(reader, ref):
        waiters.add(task := asyncio.current_task())
        task.add_done_callback(waiters.discard)
        return await wait(reader, ref)

    monkeypatch.setattr(RunReader, "wait", noted)
    waiting = asyncio.create_task(peer.send(f"wait {gate}", id="once"))
    await eventually(lambda: len(waiters))

    waiting.cancel()

    await eventually(lambda: not waiters)
    gate.touch()
    assert text(*(await peer.send(f"wait {gate}", id="once")).artifacts) == "The result is opened"


@both
async def test_only_an_approver_answers_an_approval_and_a_subscriber_sees_the_rest(stepwell, tenant, peer):
    events = await collect(peer.stream("pay Ann"))
    task, paused = events[0].task, events[-1].status_update
    assert (state(paused), shown(events)) == ("INPUT_REQUIRED", "")
    assert text(paused.status.message) == 'Approve pay with {"to": "Ann"}?'
    assert not paused.status.message.parts[1].data.struct_value["questions"][0]["mayAnswer"]
    with pytest.raises(A2AClientError, match=r"403|PERMISSION_DENIED"):
        await peer.send("approve", taskId=task.id)

    watching = peer.subscribe(a2a.SubscribeToTaskRequest(id=task.id))
    assert state((await anext(watching)).task) == "INPUT_REQUIRED"
    approver = peer.using(stepwell.key(tenant=tenant, role="approver"))
    with pytest.raises(errors.InvalidParamsError, match="approve"):
        await approver.send("maybe", taskId=task.id)
    done = await approver.send("approve", taskId=task.id)

    assert text(*done.artifacts) == shown(await collect(watching)) == "The result is paid Ann"


@both
async def test_a_task_is_cancelled_unless_it_has_ended(peer, gate):
    working, paused, done = await peer.start(f"wait {gate}"), await peer.send("ask size"), await peer.send("hello")
    with pytest.raises(errors.UnsupportedOperationError, match="no input"):
        await peer.send("hurry", taskId=working.id)
    with pytest.raises(errors.InvalidParamsError, match="contextId"):
        await peer.send("big", taskId=paused.id, contextId=done.context_id)

    for task in (working, paused, paused):
        assert state(await peer.cancel_task(a2a.CancelTaskRequest(id=task.id))) == "CANCELED"
    with pytest.raises(errors.TaskNotCancelableError):
        await peer.cancel_task(a2a.CancelTaskRequest(id=done.id))


async def test_tasks_are_listed_by_their_last_change(peer, monkeypatch):
    asking, done, failed = [await peer.send(one) for one in ("ask size", "hello", "crash")]
    await peer.send("big", taskId=asking.id)

    async def pages():
        found = [await peer.list(page_size=1)]
        while token := found[-1].next_page_token:
            found.append(await peer.list(page_size=1, page_token=token))
        assert {page.total_size for page in found} == {3}
        return [task.id for page in found for task in page.tasks]

    assert await pages() == [asking.id, failed.id, done.id]
    (listed,) = (await peer.list(status=a2a.TASK_STATE_COMPLETED, include_artifacts=True)).tasks
    assert (listed.artifacts, len(listed.history)) == (done.artifacts, 0)
    assert [len(one.artifacts) for one in (await peer.list(context_id=done.context_id)).tasks] == [0]
    assert len((await peer.list(status_timestamp_after=failed.status.timestamp)).tasks) == 2
    monkeypatch.setattr(listing, "_WINDOW", 2)
    assert await pages() == [failed.id, done.id, asking.id]


async def test_a_push_is_signed_retried_and_carries_secrets_that_are_never_shown(stepwell, tenant, peer, receiver):
    statuses = iter([503])
    receiver.answers[f"/{tenant}"] = lambda: (next(statuses, 204), {})
    secrets = {"token": "hush-token", "authentication": {"scheme": "Bearer", "credentials": "hush-credentials"}}
    config = {"url": f"{receiver.url}/{tenant}"} | secrets

    task = await peer.send("ask size", configuration={"taskPushNotificationConfig": config})
    await eventually(lambda: len(pushes(receiver, task)) == 2)
    await peer.cancel_task(a2a.CancelTaskRequest(id=task.id))
    await eventually(lambda: len(pushes(receiver, task)) == 3)

    sent = pushes(receiver, task)
    assert [state(Parse(one.body, a2a.StreamResponse()).task) for one in sent] == [*["INPUT_REQUIRED"] * 2, "CANCELED"]
    for one in sent:
        Webhook(WebhookSettings(secret=SECRET).secrets(tenant)[0]).verify(one.body, one.headers)
        assert one.headers["authorization"] == "Bearer hush-credentials"
        assert one.headers["x-a2a-notification-token"] == "hush-token"
    listed = await peer.list_task_push_notification_configs(a2a.ListTaskPushNotificationConfigsRequest(task_id=task.id))
    assert [one.url for one in listed.configs] == [config["url"]] and "hush" not in f"{listed}{stepwell.log()}"
    with redis.Redis.from_url(stepwell.redis_url) as store:
        (record,) = (store.get(name) for name in store.keys(f"*run:{tenant}:{task.id}"))
    assert config["url"].encode() in record and b"hush" not in record


async def test_a_late_config_is_told_at_once_and_a_deleted_one_no_more(stepwell, tenant, peer, receiver):
    receiver.answers["/down"] = (503, {})
    task = await peer.send("hello")

    def create(id, path="/up"):
        config = a2a.TaskPushNotificationConfig(task_id=task.id, id=id, url=receiver.url + path)
        return peer.create_task_push_notification_config(config)

    created = await create("a", "/down")
    with Client(stepwell.address, stepwell.key(tenant=tenant, role="admin")) as admin:
        await eventually(lambda: list(admin.webhooks()))
        assert text(*Parse(pushes(receiver, task)[0].body, a2a.StreamResponse()).task.artifacts) == text(
            *task.artifacts
        )
        which = {"task_id": task.id, "id": "a"}
        assert (
            await peer.get_task_push_notification_config(a2a.GetTaskPushNotificationConfigRequest(**which)) == created
        )
        for _ in range(2):
            await peer.delete_task_push_notification_config(a2a.DeleteTaskPushNotificationConfigRequest(**which))
        await eventually(lambda: not list(admin.webhooks()))
    for id in "bcdeff":
        await create(id)
    with pytest.raises(errors.InvalidParamsError, match="up to 5"):
        await create("g")


def test_the_guide_s_client(stepwell, key, capsys, monkeypatch):
    monkeypatch.setenv("STEPWELL_API_KEY", key)

    snippet("docs/guides/a2a.md", "create_client").execute({"http://127.0.0.1:8123": stepwell.http})

    assert capsys.readouterr().out == "Message 1 says Where is order 7?\n"


def test_the_guide_s_answer(stepwell, tenant, http):
    task = http.post("/a2a/support", json=sending("pay Ann")).json()["result"]["task"]
    body = snippet("docs/guides/a2a.md", '"taskId"').local({"TASK_ID": task["id"]})
    approver = {"authorization": f"Bearer {stepwell.key(tenant=tenant, role='approver')}"}

    done = http.post("/a2a/support", content=body, headers=approver).json()["result"]["task"]

    assert done["artifacts"][0]["parts"] == [{"text": "The result is paid Ann"}]
