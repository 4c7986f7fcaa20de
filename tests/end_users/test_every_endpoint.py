"""Walks every RPC, HTTP route and console page as an end user, looking for the agent's insides.

A new one fails these tests until a table here says what an end user gets from it.
"""

import re
import uuid
from typing import NamedTuple

import httpx
import pytest

from stepwell._auth.dialer import Dialer
from stepwell._auth.rules import RULES
from stepwell.v1 import usage_pb2
from stepwell_observer.console.app import gather_routes
from stepwell_observer.console.cookies import CREDENTIAL
from stepwell_scheduler.http_api.route_table import ROUTES
from tests.access.test_every_rpc import SERVICES, Rpc
from tests.end_users.conftest import Caller, say
from tests.routes.walking import answer_to, reads
from tests.support.checks import nonempty

READS = "is read with nothing of the agent's insides"
REFUSED = "is refused"
CHANGES = "changes only what is the user's own, as test_permissions.py and tests/access show"


def decide(decision, names):
    return dict.fromkeys(re.split(r",\s*", names.strip()), decision)


RPC_DECISIONS = (
    decide(READS, "GetRun, ListRuns, WaitRun, WatchRun, GetRing, GetSession, ListSessions, GetState, ListHistory")
    | decide(READS, "ExportSession, ListTools, ListToolCalls, ListApprovals, ListUsage, GetBudget, ListBudgets")
    | decide(READS, "GetAssistant, GetAssistantGraph, ListAssistants, ListAssistantVersions, GetCaller")
    | decide(CHANGES, "CreateAssistant, UpdateAssistant, SetAssistantVersion, DeleteAssistant")
    | decide(CHANGES, "SubmitRun, ResumeRun, CancelRun, PauseRun, RetryRun")
    | decide(CHANGES, "SubmitRuns, CancelRuns, DeleteRun")
    | decide(CHANGES, "SetAttributes, UpdateState, RollBackSession, ForkSession, DeleteSession")
    | decide(CHANGES, "StartSession, PruneSession")
    | decide(REFUSED, "GetSessionStorage")
    | decide(READS, "GetCron, ListCrons")
    | decide(CHANGES, "CreateCron, UpdateCron, DeleteCron")
    | decide(REFUSED, "GetTrace, GetRecording, CallTool, GetToolResult, DecideApproval, SettleToolCall")
    | decide(REFUSED, "ListToolLimits, RegisterTool, UnregisterTool, SetBudget, ResetBreaker, ListVersions")
    | decide(REFUSED, "ListWebhooks, RetryWebhook, CreateKey, ListKeys, RevokeKey")
    | decide(REFUSED, "ExportUser, EraseUser, ImportThread, ImportItems, ListUnfinishedRuns, ReadStoredData")
    | decide(REFUSED, "PutItem, GetItem, DeleteItem, SearchItems, ListItemNamespaces, IndexItems")
)
ROUTE_DECISIONS = (
    decide(READS, "POST /assistants/search, POST /assistants/count, GET /assistants/{assistant}")
    | decide(READS, "POST /assistants/{assistant}/versions")
    | decide(CHANGES, "POST /assistants, PATCH /assistants/{assistant}, DELETE /assistants/{assistant}")
    | decide(CHANGES, "POST /assistants/{assistant}/latest")
    | decide(READS, "POST /threads/search, POST /threads/count, GET /threads/{thread}")
    | decide(READS, "GET /threads/{thread}/state, GET /threads/{thread}/state/{checkpoint}")
    | decide(READS, "POST /threads/{thread}/state/checkpoint")
    | decide(READS, "GET /threads/{thread}/history, POST /threads/{thread}/history")
    | decide(READS, "GET /threads/{thread}/runs, GET /threads/{thread}/runs/{run}, GET /runs/{run}/stream")
    | decide(READS, "GET /threads/{thread}/runs/{run}/stream, GET /threads/{thread}/runs/{run}/join")
    | decide(READS, "GET /threads/{thread}/stream, POST /threads/{thread}/stream/events")
    | decide(CHANGES, "POST /threads/{thread}/commands")
    | decide(CHANGES, "POST /threads, PATCH /threads/{thread}, DELETE /threads/{thread}")
    | decide(CHANGES, "POST /threads/{thread}/copy, POST /threads/{thread}/state")
    | decide(CHANGES, "POST /threads/{thread}/runs, POST /threads/{thread}/runs/stream")
    | decide(CHANGES, "POST /threads/{thread}/runs/wait, POST /threads/{thread}/runs/{run}/cancel")
    | decide(CHANGES, "POST /runs/batch, POST /runs/cancel, DELETE /threads/{thread}/runs/{run}")
    | decide(CHANGES, "POST /runs, POST /runs/stream, POST /runs/wait")
    | decide(READS, "POST /runs/crons/search, POST /runs/crons/count, GET /runs/crons/{cron}")
    | decide(CHANGES, "POST /runs/crons, POST /threads/{thread}/runs/crons")
    | decide(CHANGES, "PATCH /runs/crons/{cron}, DELETE /runs/crons/{cron}")
    | decide(CHANGES, "POST /threads/prune")
    | decide(REFUSED, "GET /threads/{thread}/storage")
    | decide(REFUSED, "GET /assistants/{assistant}/graph, GET /assistants/{assistant}/schemas")
    | decide(REFUSED, "GET /assistants/{assistant}/subgraphs, GET /assistants/{assistant}/subgraphs/{namespace}")
    | decide(REFUSED, "PUT /store/items, GET /store/items, DELETE /store/items")
    | decide(REFUSED, "POST /store/items/search, POST /store/namespaces")
    | decide(READS, "GET /a2a/{assistant}/.well-known/agent-card.json, GET /a2a/{assistant}/.well-known/agent.json")
    | decide(READS, "GET /.well-known/agent-card.json")
    # These take changes too, and tests/mcp_server and tests/a2a_api try those as an end user.
    | decide(READS, "POST /mcp, POST /a2a/{assistant}")
    | decide(CHANGES, "GET /mcp, DELETE /mcp")
)
PAGES = gather_routes()
DEPENDS = "holds none of the insides, whether or not it is open for a given thing"
PAGE_DECISIONS = (
    decide(READS, "GET /, GET /find, GET /runs/{run}, GET /sessions, GET /session, GET /session.json")
    | decide(READS, "GET /inbox, GET /tools, GET /usage, GET /ring, GET /login")
    | decide(READS, "GET /runs, GET /assistants, GET /crons, GET /budgets, GET /playground/events")
    | decide(DEPENDS, "GET /playground, GET /versions, GET /cancel, GET /budgets/change, GET /sessions/new")
    | decide(DEPENDS, "GET /runs/{run}/resume, GET /runs/{run}/cancel, GET /runs/{run}/delete, GET /runs/{run}/budget")
    | decide(DEPENDS, "GET /runs/{run}/calls, GET /runs/{run}/calls/{call}/result, GET /runs/{run}/recording")
    | decide(DEPENDS, "GET /session/edit, GET /session/rollback, GET /session/fork, GET /session/continue")
    | decide(DEPENDS, "GET /session/attributes, GET /session/ttl, GET /session/prune, GET /session/delete")
    | decide(DEPENDS, "GET /session/export, GET /assistants/new, GET /assistants/{assistant}")
    | decide(DEPENDS, "GET /assistants/{assistant}/edit, GET /assistants/{assistant}/delete")
    | decide(DEPENDS, "GET /crons/new, GET /crons/{cron}, GET /crons/{cron}/edit, GET /crons/{cron}/delete")
    | decide(DEPENDS, "GET /store, GET /store/new, GET /store/item, GET /store/delete, GET /store/index")
    # Each of these acts through the RPCs above, with the visitor's credential.
    | dict.fromkeys((page for page in PAGES if page.startswith("POST ")), CHANGES)
    | decide(REFUSED, "GET /runs/{run}/step, GET /runs/{run}/step.json, POST /inbox")
)
MODES = ["values", "updates", "messages", "messages-tuple", "custom"]
MODES += ["tasks", "checkpoints", "debug", "tools", "events"]
INSIDES = {"prompt", "system", "config", "default", "arguments", "result", "note", "subgraph", "child", "task", "error"}
INSIDES |= {"assistant"}


def insides(text):
    return set(re.findall(r"INSIDE-([a-z]+)", text)) | set(re.findall(r"Traceback|bank\.py", text))


class Thing(NamedTuple):
    agent: str
    assistant: str
    thread: str
    run: str
    checkpoint: str
    call: str
    step: str


class Visitor(Caller):
    """An end user with runs that have succeeded, failed and paused, and with the children of those."""

    def __init__(self, deployment):
        tenant = uuid.uuid4().hex
        super().__init__(deployment, tenant=tenant, user="ann")
        self.deployment, backend = deployment, self.enter_context(Caller(deployment, tenant=tenant))
        config = {"configurable": {"user_id": "ann", "prompt": "INSIDE-config"}}
        desk = backend.grpc.create_assistant("desk", context={"brief": "INSIDE-assistant"}).id
        inputs = [(desk, say(text)) for text in ("look x", "crash now", "ask sure?", "wire it")] + [("lookup", "x")]
        for agent, input in inputs:
            thread = self.thread()
            options = {"input": input, "config": config, "stream_mode": MODES, "stream_subgraphs": True}
            list(backend.sdk.runs.stream(thread, agent, **options))
        backend.sdk.crons.create("desk", schedule="0 0 29 2 *", config=config)
        self.cron = self.grpc.create_cron("desk", "0 0 29 2 *").id
        self.things = []
        for run in backend.grpc.runs():
            handle = backend.grpc.run(run.id)
            calls, steps = [call.id for call in handle.calls()], [step.id for step in handle.trace().steps]
            head = backend.grpc.session(run.session).state().checkpoint.id
            self.things.append(
                Thing(
                    run.agent,
                    run.assistant or run.agent,
                    run.session,
                    run.id,
                    head,
                    *(f[0] if f else "1" for f in (calls, steps)),
                )
            )

    def rpcs(self, decision):
        """Gives each RPC's name, with whether it was refused and what it said."""
        with Dialer().blocking_channel(self.deployment.address) as channel:
            methods = (one for service in SERVICES.values() if service.name in RULES for one in service.methods)
            for method in (one for one in methods if RPC_DECISIONS[one.name] == decision):
                rpc = Rpc("scheduler", channel, method, public=True)
                for thing in self.things:
                    values = {"run_id": thing.run, "session_id": thing.thread, "checkpoint_id": thing.checkpoint}
                    values |= {"call_id": thing.call, "user_id": "", "key_id": "1", "webhook_id": "1"}
                    values |= {"assistant_id": thing.assistant}
                    values |= {"cron_id": self.cron}
                    values |= {"namespace": ["memories", "ann"], "value_json": "{}"} if method.name == "PutItem" else {}
                    reason, text = rpc.call(self.key, rpc.requests(values)[0])
                    yield method.name, reason, text

    def routes(self, decision):
        item = {"namespace": ["memories", "ann"], "key": "a"}
        for route in (one for one in ROUTES if ROUTE_DECISIONS[one] == decision):
            method, path = route.split()
            options = {"stream_mode": MODES} if path.endswith("{run}/stream") else {}
            options |= {"limit": 100} if path.endswith(("/history", "/threads/search")) else {}
            options |= {"subgraphs": True} if "/state" in path else {}
            options |= (item | ({"value": {}} if method == "PUT" else {})) if path == "/store/items" else {}
            for thing in self.things:
                url = path.format(**thing._asdict(), namespace="chat", cron=self.cron)
                url += f"?assistant_id={thing.assistant}" * path.startswith("/.well-known")
                for body in reads(route, thing.agent, thing.thread, thing.run) or [options]:
                    yield route, *answer_to(self.http, method, url, body)

    def pages(self, decision):
        cookies = {CREDENTIAL: self.key}
        with httpx.Client(base_url=self.deployment.console, cookies=cookies, timeout=60, follow_redirects=True) as web:
            for page in (one for one in PAGES if PAGE_DECISIONS[one] == decision):
                method, path = page.split()
                for thing in self.things:
                    query = {"id": thing.step if "/step" in path else thing.thread, "run": thing.run, "find": "x"}
                    query["session"], ids = thing.thread, thing._asdict() | {"cron": self.cron}
                    form = None
                    if method == "POST":
                        token = re.search('name="token" value="([^"]*)"', web.get("/").text)[1]
                        form = {"token": token, "run": thing.run, "call": thing.call, "verdict": "approve"}
                    answer = web.request(method, path.format(**ids), params=query, data=form)
                    yield page, answer.status_code, answer.text


@pytest.fixture(scope="module")
def visitor(stepwell):
    with Visitor(stepwell) as one:
        yield one


def test_every_rpc_route_and_page_has_a_decision():
    assert RPC_DECISIONS.keys() == {name for rules in RULES.values() for name in rules}
    assert ROUTE_DECISIONS.keys() == ROUTES.keys()
    assert PAGE_DECISIONS.keys() == PAGES.keys()


@pytest.mark.parametrize(("walk", "success"), [(Visitor.rpcs, "OK"), (Visitor.routes, 200), (Visitor.pages, 200)])
def test_what_is_read_holds_none_of_the_insides(visitor, walk, success):
    answers = list(walk(visitor, READS))

    assert {name: insides(text) for name, _, text in answers if insides(text)} == {}
    assert {name: text for name, status, text in answers if status != success} == {}
    assert any("saw x" in text for _, _, text in answers)
    if walk is Visitor.routes:
        # These give 200 whatever happens, so only the agent's reply shows that they were read.
        replied = {name for name, _, text in answers if '"done"' in text}
        assert replied >= {"POST /threads/{thread}/stream/events", "POST /mcp", "POST /a2a/{assistant}"}


@pytest.mark.parametrize(
    ("walk", "refusal"), [(Visitor.rpcs, "PERMISSION_DENIED"), (Visitor.routes, 403), (Visitor.pages, 403)]
)
def test_what_is_closed_is_refused(visitor, walk, refusal):
    answers = nonempty(list(walk(visitor, REFUSED)))
    others = {(name, status) for name, status, text in answers if status != refusal or insides(text)}

    # The inbox first looks for the call, which an end user cannot see.
    assert others == ({("POST /inbox", 404)} if walk is Visitor.pages else set())


def test_no_form_of_the_console_holds_the_insides(visitor):
    answers = nonempty(list(visitor.pages(DEPENDS)))

    assert {(name, status) for name, status, text in answers if status >= 500 or insides(text)} == set()


def test_the_walk_finds_every_inside_once_the_settings_open_them(opened):
    with Visitor(opened) as visitor:
        answers = [*visitor.rpcs(READS), *visitor.routes(READS), *visitor.routes(REFUSED)]
        answers += [one for one in visitor.rpcs(REFUSED) if one[0] in ("GetTrace", "GetToolResult")]

    assert set().union(*(insides(text) for _, _, text in answers)) == INSIDES | {"Traceback", "bank.py"}


def test_no_option_of_a_read_leads_inside(visitor, stepwell):
    thread = next(one.thread for one in visitor.things if one.agent == "desk")
    subgraph = {"checkpoint": {"checkpoint_ns": "research"}}

    for path, body in [
        ("state/checkpoint", subgraph),
        ("history", subgraph),
        ("history", {"metadata": {"prompt": ""}}),
    ]:
        assert visitor.http.post(f"/threads/{thread}/{path}", json=body).status_code == 403
    assert visitor.sdk.http.post(f"/threads/{thread}/history", json={"select": ["values.notes"]})[0] == {"values": {}}
    with Dialer().blocking_channel(stepwell.address) as channel:
        usage = Rpc("scheduler", channel, SERVICES["stepwell.v1.UsageService"].methods[0], public=True)
        by_model = usage_pb2.ListUsageRequest(by=[usage_pb2.USAGE_KEY_MODEL])
        assert usage.call(visitor.key, by_model)[0] == "PERMISSION_DENIED"


def test_a_failure_keeps_its_type_in_every_reply_that_tells_of_it(ann):
    thread = ann.thread()
    told = {"error": "ValueError", "message": "an internal error occurred"}

    parts = list(ann.sdk.runs.stream(thread, "bank", input=say("crash now"), stream_mode=MODES))
    run = ann.grpc.run(parts[0].data["run_id"])

    assert parts[-1].data == ann.sdk.threads.get(thread)["error"] == told
    assert [task["error"] for task in ann.sdk.threads.get_state(thread)["tasks"]] == [told["message"]]
    assert (run.get().error.type, insides(repr([parts, run.get(), run.cancel()]))) == ("ValueError", set())


def test_a_stream_of_messages_has_the_whole_conversation_once(ann):
    thread = ann.thread("desk", "look x")

    parts = ann.sdk.runs.stream(
        thread, "desk", input=say("look y"), stream_mode="messages-tuple", stream_subgraphs=True
    )

    shown = [(part.data[0]["type"], part.data[0]["content"]) for part in parts if part.event.startswith("messages")]
    assert sorted(one for one in shown if one[1]) == [("AIMessageChunk", "done"), ("tool", "saw y")]
