"""Exporting and erasing one user."""

import json

import pytest

from stepwell import Client
from stepwell._cli import execute
from stepwell.errors import PermissionDenied
from stepwell_observer.tables import METADATA as OBSERVER
from stepwell_state.tables import METADATA as STATE
from stepwell_toolgateway.tables import METADATA as GATEWAY
from tests.history.shop import chat, wait_until_moved
from tests.support.sql import connected
from tests.support.waiting import until


def use_everything(shop, user):
    """Everything that the user says or is called has its name in it."""
    chat(shop.client, f"I am {user}.", f"{user}-old", user, order=f"{user}-1", note=["notes", user, "diary"])
    wait_until_moved(shop, f"{user}-old", "state", "toolgateway")
    shop.client.call_tool("greet", {"name": user}, user=user)
    shop.client.set_budget("user", user, tokens=5_000_000)
    shop.key(user=user)
    chat(shop.client, f"It is {user} again.", f"{user}-new", user, order=f"{user}-2")


def mentions(shop, user):
    """The tables and the keys that hold a name. A deleted session's fence has its id for ten minutes."""
    found, name = set(), user.encode()
    with connected(shop.database_url) as connection:
        for table in (table for tables in (STATE, GATEWAY, OBSERVER) for table in tables.tables.values()):
            cells = (cell for row in connection.execute(table.select()) for cell in row)
            if any(name in (cell if isinstance(cell, bytes) else str(cell).encode()) for cell in cells):
                found.add(table.name)
    for key in shop.redis.keys("*"):
        read = {b"string": ["GET"], b"hash": ["HGETALL"], b"set": ["SMEMBERS"], b"list": ["LRANGE", 0, -1]}
        read |= {b"zset": ["ZRANGE", 0, -1], b"stream": ["XRANGE", "-", "+"], b"none": ["GET"]}
        verb, *rest = read[shop.redis.type(key)]
        if b":fence:" not in key and user in f"{key} {shop.redis.execute_command(verb, key, *rest)}":
            found.add(key.decode().partition("}:")[2].partition(":")[0])
    return found


def test_an_export_has_all_of_a_users_data_and_none_of_anothers(shop):
    use_everything(shop, "xena")
    use_everything(shop, "yuri")
    until(lambda: sum(row.model_calls for row in shop.client.usage(user="xena")) == 2)

    document = shop.client.export_user("xena")

    assert [one["session"]["id"] for one in document["sessions"]] == ["xena-old", "xena-new"]
    (run,) = document["sessions"][0]["runs"]
    assert [one["tool"] for one in run["tool_calls"]] == ["price", "pay"]
    assert run["steps"][0]["output"] == "the price of xena-1"
    assert [(one["namespace"], one["value"]) for one in document["store"]] == [
        (["notes", "xena", "diary"], {"text": "I am xena."})
    ]
    assert [one["result"] for one in document["direct_calls"]] == ["Hello, xena."]
    assert (len(document["keys"]), document["budget"]["tokens"]) == (1, "5000000")
    assert sum(int(row.get("model_calls", 0)) for row in document["usage"]) == 2
    assert "yuri" not in json.dumps(document)


def test_an_erasure_leaves_the_totals_and_not_the_name(shop):
    use_everything(shop, "zelda")
    use_everything(shop, "walt")
    assert {"stepwell_state_pages", "stepwell_toolgateway_pages", "cached", "accounts", "calls"} <= mentions(
        shop, "zelda"
    )
    others, tokens = (
        shop.client.export_user("walt")["sessions"],
        sum(run.usage.total_tokens for run in shop.client.runs()),
    )

    erased = shop.client.erase_user("zelda")

    assert (erased.sessions, erased.direct_calls, erased.store_items, erased.keys) == (2, 1, 1, 1)
    until(lambda: not mentions(shop, "zelda"))
    until(lambda: sum(row.total_tokens for row in shop.client.usage()) == tokens)
    assert shop.client.export_user("walt")["sessions"] == others
    assert shop.client.erase_user("zelda").sessions == 0


def test_what_may_be_someone_elses_is_named_and_goes_only_when_asked(shop, monkeypatch, capsys):
    monkeypatch.setenv("STEPWELL_ADDRESS", shop.address)
    monkeypatch.setenv("STEPWELL_API_KEY", shop.api_key)
    chat(shop.client, "Welcome.", "meeting", "host")
    chat(shop.client, "A guest speaks.", "meeting", "guest", note=["orgs", "guest", "plans"])

    assert execute(["users", "erase", "guest"]) == 3
    assert '  session "meeting"\n  namespace ["orgs", "guest"]\n' in capsys.readouterr().err
    assert execute(["users", "export", "guest"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["sessions"], document["store"], len(document["runs_in_shared_sessions"])) == ([], [], 1)

    assert execute(["users", "erase", "guest", "--shared"]) == 0
    assert "1 session, 0 direct calls, 1 store item, 0 keys" in capsys.readouterr().out


def test_only_an_admin_of_the_same_tenant_reaches_a_user(shop):
    chat(shop.client, "Keep this.", "kept", "keeper")

    with Client(shop.address, shop.key(user="keeper")) as own, pytest.raises(PermissionDenied):
        own.erase_user("keeper")
    with Client(shop.address, shop.key(tenant="other", role="admin")) as foreign:
        assert (foreign.export_user("keeper")["sessions"], foreign.erase_user("keeper").sessions) == ([], 0)
    assert shop.client.count_sessions(user="keeper") == 1
