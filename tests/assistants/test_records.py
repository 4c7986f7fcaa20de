"""Assistants are stored, versioned and searched alike on each database."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from stepwell import Client, errors
from stepwell_state import assistants, tables
from tests.assistants.conftest import CONFIG, ECHO
from tests.support.sql import DATABASES, connected

SYSTEM = ["echo", "other", "private", "shaped"]


@pytest.fixture(scope="module", params=DATABASES)
def stepwell(request, deployment_class):
    with contextlib.ExitStack() as stack:
        url = None
        if request.param == "postgresql":
            url = stack.enter_context(request.getfixturevalue("postgresql").empty_schema())
        yield stack.enter_context(deployment_class(CONFIG, auth=True, database_url=url))


@pytest.fixture
def client(backend):
    return backend.grpc


def names(found):
    return [one.name for one in found]


def count_rows(stepwell):
    with connected(stepwell.database_url) as connection:
        kept = (tables.ASSISTANTS, tables.ASSISTANT_VERSIONS, tables.ASSISTANT_TERMS)
        return [connection.scalar(select(func.count()).select_from(table)) for table in kept]


def test_each_change_is_a_version_to_which_one_can_go_back(client):
    first = client.create_assistant("echo", context={"tone": "dry", "big": 2**63 - 1}, metadata={"team": "a"})
    second = client.update_assistant(first.id, agent="other", name="Two", context={"tone": "warm"}, metadata={"n": 2})
    back = client.set_assistant_version(first.id, 1)
    third = client.update_assistant(first.id, config={"tags": ["beta"]})

    assert (first.name, first.version, first.context["big"]) == ("Untitled", 1, 2**63 - 1)
    assert (second.version, second.context, second.metadata) == (2, {"tone": "warm"}, {"team": "a", "n": 2})
    assert (back.version, back.agent, back.context, back.metadata) == (1, "echo", first.context, {"team": "a"})
    assert (third.version, third.context, third.config) == (3, first.context, {"tags": ["beta"]})
    assert first.create_time == third.create_time < third.update_time
    assert list(client.assistant_versions(first.id)) == [third, second, first]
    assert list(client.assistant_versions(first.id, metadata={"n": 2})) == [second]
    assert (client.assistant(first.id.upper()), client.count_assistants(metadata={"n": 2})) == (third, 0)
    with pytest.raises(errors.AssistantNotFound, match="no version 4"):
        client.set_assistant_version(first.id, 4)


def test_changes_made_at_once_are_all_kept(client):
    id = client.create_assistant("echo").id

    with ThreadPoolExecutor(6) as pool:
        made = list(pool.map(lambda n: client.update_assistant(id, metadata={str(n): n}), range(6)))

    assert sorted(one.version for one in made) == [2, 3, 4, 5, 6, 7]
    assert client.assistant(id).metadata == {str(n): n for n in range(6)}


def test_of_creations_made_at_once_with_one_id_one_takes_effect(client):
    id = str(uuid.uuid4())

    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda name: client.create_assistant("echo", id=id, name=name, may_exist=True), "abcd"))

    assert made == 4 * list(client.assistant_versions(id))
    for taken in (id, ECHO):
        with pytest.raises(errors.AssistantExists):
            client.create_assistant("echo", id=taken)


def test_a_search_takes_in_the_system_assistants(client):
    client.create_assistant("echo", name="Große 100%", metadata={"tags": ["a", "b"], "plan": {"tier": 1}})
    client.create_assistant("other", name="alpha\0", metadata={"tags": ["a"], "tools": [{"name": "x"}]}, user="ann")

    def found(**wanted):
        listed = names(client.assistants(**wanted))
        assert client.count_assistants(**wanted) == len(listed)
        return listed

    assert found() == ["alpha\0", "echo", "Große 100%", "other", "private", "shaped"]
    assert found(agent="echo") == ["echo", "Große 100%"]
    assert found(name="GROSS") == found(name="%") == found(metadata={"tags": ["b"], "plan": {}}) == ["Große 100%"]
    assert found(user="ann") == found(name="\0") == found(metadata={"tools": [{"name": "x"}]}) == ["alpha\0"]
    assert found(metadata={"tools": [{"name": "y"}]}) == found(name="_") == []
    assert found(metadata={"created_by": "system"}) == SYSTEM
    with pytest.raises(errors.UnknownAgent):
        found(agent="nobody")


@pytest.mark.parametrize("descending", [False, True])
def test_pages_that_are_cut_by_size_hold_each_assistant_once_in_each_order(client, descending):
    for name in "zEpaAozeq":
        client.create_assistant("other" if name < "p" else "echo", name=name, context={"prompt": "x" * 260_000})
    last = client.create_assistant("echo", name="m")
    everything = list(client.assistants())

    for order, value in [
        ("name", lambda one: one.name.lower()),
        ("id", lambda one: one.id),
        ("agent", lambda one: one.agent),
        ("create_time", lambda one: one.create_time),
        ("update_time", lambda one: one.update_time),
    ]:
        expected = sorted(everything, key=lambda one: (value(one), one.id), reverse=descending)
        assert [one.id for one in client.assistants(order=order, descending=descending)] == [one.id for one in expected]
    assert (len(everything), last in everything) == (14, True)


def test_a_deletion_leaves_no_row_and_frees_the_id(client, stepwell):
    before = count_rows(stepwell)
    id = client.create_assistant("echo", metadata={"team": "a"}).id
    client.update_assistant(id, name="Two")

    client.delete_assistant(id)

    assert count_rows(stepwell) == before
    with pytest.raises(errors.AssistantNotFound):
        client.delete_assistant(id)
    assert client.create_assistant("echo", id=id).version == 1


def test_tenants_with_the_same_id_stay_apart(client, stepwell):
    ours = client.create_assistant("echo", name="Ours", metadata={"team": "a"})

    with Client(stepwell.address, stepwell.key(tenant=uuid.uuid4().hex, role="admin")) as stranger:
        assert (names(stranger.assistants()), stranger.count_assistants(metadata={"team": "a"})) == (SYSTEM, 0)
        with pytest.raises(errors.AssistantNotFound):
            stranger.submit(ours.id, {})
        stranger.delete_assistant(stranger.create_assistant("other", id=ours.id).id)

    assert list(client.assistant_versions(ours.id)) == [ours]


def test_the_oldest_versions_go_and_each_owner_has_a_limit(client, monkeypatch):
    for name in ("KEPT_VERSIONS", "MAX_OWNED", "MAX_OWNERLESS"):
        monkeypatch.setattr(assistants, name, 2)
    for user in (None, None, "ann", "ann", "bob"):
        id = client.create_assistant("echo", user=user).id
    for name in "abc":
        client.update_assistant(id, name=name)

    assert [one.version for one in client.assistant_versions(id)] == [4, 3]
    for user in (None, "ann"):
        with pytest.raises(errors.TooManyAssistants, match="limit of 2"):
            client.create_assistant("echo", user=user)


def test_a_users_assistants_are_exported_and_erased(client, stepwell, tenant):
    hers = client.create_assistant("echo", user="ann", context={"tone": "dry"})
    for _ in range(9):
        client.update_assistant(hers.id, context={"prompt": "x" * 260_000})
    client.create_assistant("echo", user="ann", name="Second")
    client.create_assistant("echo", user="bob", name="Bob's")
    client.create_assistant("echo", name="Shared")

    with Client(stepwell.address, stepwell.key(tenant=tenant, role="admin")) as admin:
        second, first = admin.export_user("ann")["assistants"]
        erased = admin.erase_user("ann")

    assert [one["version"] for one in first["versions"]] == list(range(10, 0, -1))
    assert (second["assistant"]["name"], first["versions"][-1]["context"]) == ("Second", {"tone": "dry"})
    assert (erased.assistants, names(client.assistants(agent="echo"))) == (2, ["Bob's", "echo", "Shared"])
