"""Walks every route, RPC and console page as a stranger, and as a user who names another user's things."""

import re
import uuid

import httpx
import pytest

from stepwell._auth.dialer import Dialer
from stepwell._auth.principal import Role
from stepwell._auth.rules import RULES
from stepwell_observer.console.app import gather_routes
from stepwell_observer.console.cookies import CREDENTIAL
from stepwell_scheduler.http_api.route_table import ROUTES, options_of
from tests.access.test_every_rpc import SERVICES, Rpc
from tests.project_auth.conftest import CONFIG, Visitor
from tests.routes.walking import answer_to, changes, reads
from tests.support.deployments import ForkedDeployment

MARK = "for-anns-eyes"
METHODS = [one for service in SERVICES.values() if service.name in RULES for one in service.methods]


class Walker(Visitor):
    """Asks for the things of `ids` in each way that there is."""

    def __init__(self, deployment, credential):
        super().__init__(deployment, credential)
        self.deployment = deployment

    def routes(self, ids, *, only_reads=False):
        values = {"assistant_id": "notes", "input": {}, "values": {"topic": "changed"}, "value": {}, "key": "a"}
        values |= {"namespace": ["notes"], "thread_ids": [ids["thread"]], "run_ids": [ids["run"]], "version": 1}
        values |= {"thread_id": ids["thread"], "graph_id": "notes", "schedule": "0 0 1 1 *"}
        for route, handler in ROUTES.items():
            method, path = route.split()
            fields = options_of(handler).model_fields
            body = {name: one for name, one in values.items() if name in fields}
            if path.endswith(("/search", "/count")):
                body = {}
            elif "body" in fields:
                body = [{"assistant_id": "notes", "input": {}}]
            elif route == "POST /assistants":
                del body["assistant_id"]
            elif path.startswith("/.well-known"):
                path += "?assistant_id={assistant}"
            elif route.startswith("POST /a2a"):
                path = path.replace("{assistant}", "notes")
            named = (route, "notes", ids["thread"], ids["run"])
            if only_reads:
                bodies = reads(*named) or [body] * (method == "GET" or "search" in path)
            else:
                bodies = [*reads(*named), *changes(*named)] or [body]
            for one in bodies:
                yield route, *answer_to(self.http, method, path.format(**ids, namespace="note"), one)

    def rpcs(self, ids, address=None):
        values = {"run_id": ids["run"], "session_id": ids["thread"], "checkpoint_id": ids["checkpoint"]}
        values |= {"call_id": ids["call"], "user_id": "", "key_id": "1", "webhook_id": "1"}
        values |= {"input_json": "{}", "values_json": "{}", "assistant_id": ids["assistant"], "cron_id": ids["cron"]}
        with Dialer().blocking_channel(address or self.deployment.address) as channel:
            for method in METHODS:
                rpc = Rpc("scheduler", channel, method, public=True)
                for request in rpc.requests(values | ({"agent": "notes"} if method.name == "SubmitRun" else {})):
                    yield method.name, *rpc.call(self.credential, request)

    def pages(self, ids):
        cookies = {CREDENTIAL: self.credential}
        with httpx.Client(base_url=self.deployment.console, cookies=cookies, timeout=60, follow_redirects=True) as web:
            for page in (one for one in gather_routes() if one.startswith("GET") and one != "GET /login"):
                query = {"id": ids["thread"], "run": ids["run"], "find": "wire", "session": ids["thread"]}
                answer = web.get(page.split()[1].format(**ids), params=query)
                yield page, answer.status_code, answer.text


@pytest.fixture(scope="module")
def stepwell():
    with ForkedDeployment(CONFIG, auth=True) as deployment:
        yield deployment


def things_of(ann):
    """A thread whose run waits for an approval, an item, an assistant and a cron, each marked."""
    thread = ann.thread(f"wire {MARK}", title=MARK)
    ann.sdk.store.put_item(["notes"], "a", {"text": MARK})
    (call,) = (one for one in ann.grpc.approvals() if one.approval.session == thread)
    return {
        "thread": thread,
        "run": next(ann.grpc.runs(session=thread)).id,
        "checkpoint": ann.grpc.session(thread).state().checkpoint.id,
        "call": call.id,
        "assistant": ann.sdk.assistants.create("notes", name=MARK)["assistant_id"],
        "cron": ann.sdk.crons.create("notes", schedule="0 0 1 1 *", input={"topic": MARK})["cron_id"],
    }


def all_of(ann, ids):
    sdk, thread = ann.sdk, ids["thread"]
    return (
        sdk.threads.get(thread),
        sdk.threads.get_history(thread),
        sdk.runs.list(thread),
        sdk.store.search_items([]),
        sdk.assistants.search(),
        sdk.crons.search(),
    )


@pytest.fixture(scope="module")
def anns(stepwell):
    with Walker(stepwell, "ann") as ann:
        ids = things_of(ann)
        before = all_of(ann, ids)
        yield ids
        assert all_of(ann, ids) == before


@pytest.mark.parametrize("credential", ["", "stranger"])
def test_a_stranger_is_refused_everywhere(stepwell, anns, credential):
    with Walker(stepwell, credential) as stranger:
        answers = [*stranger.routes(anns), *stranger.rpcs(anns), *stranger.pages(anns)]

    assert {status for _, status, _ in answers} == {401, "UNAUTHENTICATED"}


def test_another_user_is_shown_nothing_and_changes_nothing(stepwell, anns):
    with Walker(stepwell, "bob") as bob:
        routes = list(bob.routes(anns))
        answers = [*routes, *bob.rpcs(anns), *bob.pages(anns)]

    assert [name for name, _, text in answers if MARK in text] == []
    # JSON-RPC reports its errors in the body.
    named = (one for one in routes if re.search("{(thread|run|cron|assistant)}", one[0]) and "POST /a2a" not in one[0])
    assert {(name, status) for name, status, _ in named if status != 404} == set()
    assert [(name, text) for name, status, text in answers if status in (422, 500, "INTERNAL")] == []


def test_the_same_walk_shows_the_owner_her_things(stepwell):
    with Walker(stepwell, f"ann-{uuid.uuid4()}") as ann:
        ids = things_of(ann)
        answers = [*ann.pages(ids), *ann.routes(ids, only_reads=True)]
        answers += ann.rpcs(ids)

    shown = {name for name, _, text in answers if MARK in text}
    assert shown >= {"GET /threads/{thread}", "GET /runs/{run}/stream", "POST /store/items/search", "GET /inbox"}
    assert shown >= {"POST /threads/search", "GET /runs/{run}", "SearchItems"}
    assert shown >= {"GET /assistants/{assistant}", "GET /runs/crons/{cron}", "POST /runs/crons/search"}
    assert shown >= {"GET /threads/{thread}/stream", "POST /threads/{thread}/stream/events"}
    assert shown >= {"POST /mcp", "POST /a2a/{assistant}"}


@pytest.mark.parametrize("service", ["state", "toolgateway", "observer"])
def test_a_service_that_cannot_ask_the_handlers_serves_no_user(stepwell, anns, service):
    address = stepwell.processes(service)[0]["address"]

    for credential, refusal in (("ann", "UNAUTHENTICATED"), (stepwell.key(user="ann"), "PERMISSION_DENIED")):
        with Walker(stepwell, credential) as ann:
            answers = [status for _, status, text in ann.rpcs(anns, address) if "UNIMPLEMENTED" not in text]
        assert set(answers) == {refusal}


def test_each_rpc_that_names_a_session_or_a_run_asks_the_handlers():
    rules = {one: RULES[one.containing_service.name][one.name] for one in METHODS}
    named = (one for one in METHODS if {"session_id", "run_id"} & set(one.input_type.fields_by_name))

    unasked = {one.name for one in named if rules[one].role is Role.CALLER and not rules[one].action}

    # Two show only the agents and the user's own spending, one asks about each run, and one asks about crons.
    assert unasked == {"GetRing", "ListUsage", "CancelRuns", "ListCrons"}
