"""Leaves a run in every state in which one can rest, and later takes each to its end."""

import dataclasses
import json
from pathlib import Path

from tests.support.deployments import ForkedDeployment
from tests.support.sql import sqlite_in
from tests.support.waiting import until

ODD = "{a}:b 🙂"
NOTE = {"id": 2**63 - 1, "whole": 3, "part": 3.0}


def deploy(folder, redis_url=None, using=ForkedDeployment, database_url=None, **env):
    (folder / "ledger").touch()
    config = Path(__file__).with_name("project") / "stepwell.toml"
    stores = {"redis_url": redis_url, "database_url": database_url or sqlite_in(folder)}
    return using(config, **stores, env={"LEDGER": str(folder / "ledger"), **env})


def ledger(folder):
    return sorted((folder / "ledger").read_text().splitlines())


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def ending(run):
    """Its last words, or its state if it has not succeeded."""
    run = run.wait(timeout=90)
    if run.state != "SUCCEEDED":
        return f"{run.state} {run.reason or ''}".strip()
    return run.output["messages"][-1]["content"] if "messages" in run.output else run.output["result"]


def begin(client):
    """The id of each run, by its name."""
    client.set_budget("user", "poor", tokens=1, on_limit="pause")
    client.create_key(user="ann", name="phone")
    client.register_tool(
        "stock", {"description": "Never called.", "http": {"method": "GET", "url": "http://127.0.0.1/"}}
    )
    runs = {
        "finished": client.submit("shop", say("pay first"), session=ODD, user="ann"),
        "approval": client.submit("shop", say("pay second, refund second"), session=ODD, user="ann"),
        "queued": client.submit("shop", say("pay third"), session=ODD, user="ann"),
        "unknown": client.submit("shop", say("hang up"), session="{a}"),
        "budget": client.submit("shop", say("pay late"), session="a:b", user="poor"),
        "interrupt": client.submit("ask", {"given": "Which one?"}, session="}{"),
        "parent": client.submit("parent", {"given": None}, session="{a}:b"),
        "failed": client.submit("fragile", {"given": None}, session="{}"),
        "cancelled": client.submit("ask", {"given": "Never mind."}),
        "notes": client.submit("notes", {"given": {"k:{1}": NOTE}}),
    }
    runs["cancelled"].wait(timeout=90)
    runs["cancelled"].cancel()
    assert {name: ending(run) for name, run in runs.items() if name != "queued"} == {
        "finished": "did pay first",
        "approval": "PAUSED APPROVAL",
        "unknown": "PAUSED OUTCOME_UNKNOWN",
        "budget": "PAUSED BUDGET",
        "interrupt": "PAUSED INTERRUPT",
        "parent": "PAUSED INTERRUPT",
        "failed": "FAILED ERROR",
        "cancelled": "CANCELLED",
        "notes": {"k:{1}": NOTE},
    }
    client.session(ODD).set_attributes({"plan": "gold"}, pinned=True)
    wait_for_usage(client)
    return {name: run.id for name, run in runs.items()}


def archived(client, service):
    """How many sessions a service has moved out of this Redis."""
    fields = (field for name in client.keys(f"stepwell:{service}:*:directory") for field in client.hkeys(name))
    return sum(len(field) == 20 and b" " not in field for field in fields)


def finish(client, folder, ids, restored=False):
    """Ends what `begin` began, and checks that only the writes which were still to come are made."""
    runs, before = {name: client.run(id) for name, id in ids.items()}, ledger(folder)
    (folder / "mended").touch()
    # Only a fixture of format 2 or later has this run, which waits with a model's reply stored.
    if drafted := runs.pop("draft", None):
        drafted.resume(True)
        assert ending(drafted) == "the first draft"
    (call,) = client.approvals()
    runs["approval"].approve(call.id)
    if restored:
        assert ending(runs["queued"]) == "PAUSED RESTORED"
        runs["queued"].resume()
    runs["unknown"].settle(*runs["unknown"].get().unknown_call_ids, result="settled")
    client.set_budget("user", "poor", tokens=1_000_000)
    runs["interrupt"].resume("that one")
    runs["parent"].resume("this child")
    runs["failed"].retry()
    if restored:
        assert ending(runs["failed"]) == "PAUSED RESTORED"
        runs["failed"].resume()
    runs["notes"] = client.submit("notes", {"given": {"new": {}}})
    until(lambda: all(run.get().state != "PAUSED" for run in runs.values()), timeout=90)

    assert {name: ending(run) for name, run in runs.items()} == {
        "finished": "did pay first",
        "approval": "did pay second, did refund second",
        "queued": "did pay third",
        "unknown": "settled",
        "budget": "did pay late",
        "interrupt": "that one",
        "parent": ["did pay child", "this child"],
        "failed": "mended",
        "cancelled": "CANCELLED",
        "notes": {"k:{1}": NOTE, "new": {}},
    }
    assert ledger(folder) == sorted([*before, "refund second", "pay third", "pay late"])
    said = [one["content"] for one in runs["queued"].get().output["messages"] if one["type"] == "human"]
    assert said == ["pay first", "pay second, refund second", "pay third"]
    assert [step.name for step in runs["queued"].trace().steps if step.kind == "TOOL"] == ["pay"]
    wait_for_usage(client)


def wait_for_usage(client):
    tokens = sum(run.usage.total_tokens for run in client.runs())
    until(lambda: sum(row.total_tokens for row in client.usage(["run"])) == tokens > 0)


def own_state(client, session):
    """Without the writes of child runs, which are in their own sessions' states."""
    state = session.state()
    own = [call for call in state.later_writes if client.run(call.run_id).get().session == session.id]
    return dataclasses.replace(state, later_writes=own)


def view(client):
    """All that a client can read, as JSON values."""
    runs = {run.id: client.run(run.id) for run in client.runs()}
    sessions = {session.id: client.session(session.id) for session in client.sessions()}
    seen = {
        "runs": {id: run.get() for id, run in runs.items()},
        "events": {id: list(run.events()) for id, run in runs.items() if run.get().state != "QUEUED"},
        "calls": {id: run.calls() for id, run in runs.items()},
        "traces": {id: run.trace() for id, run in runs.items()},
        "sessions": {id: session.get() for id, session in sessions.items()},
        "states": {id: own_state(client, session) for id, session in sessions.items()},
        "histories": {id: list(session.history()) for id, session in sessions.items()},
        "keys": list(client.api_keys()),
        "tools": client.tools(),
        "approvals": list(client.approvals()),
        "budgets": {f"{one.scope} {one.id}": one for one in (*client.budgets(), client.budget("session", ODD))},
        "usage by day": list(client.usage(["day", "user", "agent", "model"])),
        "usage by run": list(client.usage(["session", "run"])),
    }
    return json.loads(json.dumps(seen, default=_plain))


def _plain(value):
    return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else str(value)
