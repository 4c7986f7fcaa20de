import json
import re
import uuid

import pytest

from tests.client.talking import saying, texts


@pytest.fixture
def session(cli):
    session = str(uuid.uuid4())
    assert cli("run", "chat", "one", "--session", session).status == 0
    return session


def test_attributes_are_text_unless_given_as_json(cli, session):
    cli("sessions", "set", session, "postcode=01234", "order:=7", "note=a=b")
    cli("sessions", "set", session, "user=ada", "--pin")
    cli("sessions", "unset", session, "note")
    rows = [line.split() for line in cli("sessions", "show", session).out.splitlines()[-3:]]

    assert rows == [["order", "no", "7"], ["postcode", "no", '"01234"'], ["user", "yes", '"ada"']]


def test_sessions_are_listed_by_their_user(cli, session):
    user = str(uuid.uuid4())
    own = cli("run", "chat", "one", "--user", user, "--json").json()["session"]

    assert [one["id"] for one in cli("sessions", "--user", user, "--json").json()] == [own]


def test_a_session_is_edited_forked_and_rolled_back(cli, session):
    latest = cli("sessions", "history", session).out.splitlines()[1].split()[0]
    assert cli("sessions", "edit", session, json.dumps(saying("aside"))).out.startswith("Now at checkpoint")
    fork = cli("sessions", "fork", session).out.strip()
    assert cli("sessions", "rollback", session, latest).status == 0

    assert texts(cli("sessions", "state", fork).json()) == ["one", "You said: one", "aside"]
    assert texts(cli("sessions", "state", session).json()) == ["one", "You said: one"]


def test_a_refused_rollback_names_the_flag_that_allows_it(cli, session, tmp_path):
    latest = cli("sessions", "state", session, "--json").json()["checkpoint"]["id"]
    cli("run", "chat", f"pay {tmp_path}", "--session", session)
    write = re.search(r"later write (\S+): pay", cli("sessions", "state", session, "--checkpoint", latest).err)[1]

    assert "--acknowledge" in cli("sessions", "rollback", session, latest).error()
    assert cli("sessions", "rollback", session, latest, "--acknowledge", write).status == 0


def test_a_session_is_listed_exported_and_deleted(cli, session):
    assert [one["id"] for one in cli("sessions", "--limit", "1", "--json").json()] == [session]
    assert len(cli("sessions", "export", session).json()["runs"]) == 1

    assert cli("sessions", "delete", session).out == f"Deleted session {session}.\n"
    assert session in cli("sessions", "show", session).error()
