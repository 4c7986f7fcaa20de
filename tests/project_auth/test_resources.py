"""Assistants, crons and the store, under the project's real handlers."""

import sys
import time

import jwt
import pytest
from langgraph_sdk.errors import NotFoundError, PermissionDeniedError

from stepwell.errors import AssistantNotFound, CronNotFound
from tests.project_auth.conftest import Visitor
from tests.support.waiting import until

EVERY_SECOND = "* * * * * *"


def test_an_assistant_is_its_owners_alone(ann, bob):
    made = ann.sdk.assistants.create("notes", config={"configurable": {"model": "anns"}}, metadata={"owner": bob.name})
    id = made["assistant_id"]

    assert made["metadata"] == {"owner": ann.name}
    assert ann.sdk.runs.wait(None, id, input={"topic": "config"})["seen"]["answer"]["model"] == "anns"
    assert id not in [one["assistant_id"] for one in bob.sdk.assistants.search()]
    with pytest.raises(NotFoundError):
        bob.sdk.runs.create(None, id, input={})
    with pytest.raises(AssistantNotFound):
        bob.grpc.submit(id, {})


def test_the_store_is_kept_apart_by_the_handlers_namespace(ann, bob):
    ann.sdk.store.put_item(["notes"], "a", {"of": "ann"})

    assert ann.sdk.store.get_item(["notes"], "a")["namespace"] == [ann.name, "notes"]
    assert bob.sdk.store.search_items([])["items"] == bob.sdk.store.search_items([ann.name])["items"] == []


def test_a_filter_on_metadata_opens_no_other_users_items(ann, visitor):
    ann.sdk.store.put_item(["notes"], "a", {"of": "ann"})
    user = visitor("filtered")
    user.sdk.store.put_item(["notes", user.name], "a", {"owner": user.name})

    assert [one["namespace"] for one in user.sdk.store.search_items([])["items"]] == [["notes", user.name]]
    for reach in (lambda: user.sdk.store.get_item([ann.name, "notes"], "a"), user.sdk.store.list_namespaces):
        with pytest.raises(PermissionDeniedError):
            reach()


def stopped(client, id):
    return until(lambda: not (cron := client.cron(id)).enabled and cron.last_tick.message)


def test_a_cron_runs_as_its_creator_until_the_project_no_longer_signs_that_in(stepwell, ann, bob):
    id = ann.sdk.crons.create_for_thread(thread := ann.thread(), "notes", schedule=EVERY_SECOND, input={})["cron_id"]

    seen = until(lambda: (ann.sdk.threads.get(thread)["values"] or {}).get("seen"))
    with pytest.raises(CronNotFound):
        bob.grpc.cron(id)
    sys.modules["sign_in"].BANNED.add(ann.name)

    assert (seen["user"], seen["token"], seen["tier"]) == (ann.name, "token-of-ann", "basic")
    assert "no longer signs its creator in" in stopped(stepwell.client, id)


def test_a_cron_outlives_a_tokens_expiry_but_not_a_handlers_refusal(stepwell, ann):
    token = jwt.encode({"exp": time.time() - 1}, "k" * 32)
    thread = ann.thread(members=[name := f"member-of-{ann.name}"])
    with Visitor(stepwell, f"{name}:{token}") as member:
        id = member.sdk.crons.create_for_thread(thread, "notes", schedule=EVERY_SECOND, input={})["cron_id"]
    sys.modules["sign_in"].BANNED.add(name)
    before = len(ann.sdk.runs.list(thread, limit=100))

    until(lambda: len(ann.sdk.runs.list(thread, limit=100)) > before + 1)
    ann.sdk.threads.update(thread, metadata={"members": []})

    assert "no session" in stopped(stepwell.client, id)


def test_a_cron_uses_its_assistant_and_stops_when_that_is_deleted(ann):
    assistant = ann.sdk.assistants.create("notes", context={"model": "anns"})["assistant_id"]
    made = ann.sdk.crons.create_for_thread(
        thread := ann.thread(), assistant, schedule=EVERY_SECOND, input={"topic": "config"}
    )

    assert until(lambda: (ann.sdk.threads.get(thread)["values"] or {}).get("seen"))["answer"]["model"] == "anns"
    assert [one["cron_id"] for one in ann.sdk.crons.search(assistant_id=assistant)] == [made["cron_id"]]
    ann.sdk.assistants.delete(assistant)
    assert "no assistant" in stopped(ann.grpc, made["cron_id"])
