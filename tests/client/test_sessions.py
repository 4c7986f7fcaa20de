import pytest

from stepwell import Attribute, errors
from tests.client.talking import saying, texts


@pytest.fixture
def say(client, session):
    return lambda text, session=session: texts(client.submit("chat", saying(text), session=session.id).wait(30).output)


def test_attributes_are_set_pinned_and_removed(session):
    with pytest.raises(errors.SessionNotFound):
        session.get()
    session.set_attributes({"order": 7, "note": None, "stage": "new"})
    session.set_attributes({"user": "007"}, pinned=True)

    assert session.remove_attributes("stage").attributes == {
        "note": Attribute(None, pinned=False),
        "order": Attribute(7, pinned=False),
        "user": Attribute("007", pinned=True),
    }


def test_an_edit_is_seen_by_the_next_run(session, say):
    say("one")
    session.update_state(saying("aside"))

    assert say("two") == ["one", "You said: one", "aside", "two", "You said: two"]


def test_a_fork_and_a_rollback_go_on_from_a_checkpoint(session, say):
    first = say("one")
    checkpoint = session.state().checkpoint.id
    say("two")

    assert say("fork", session.fork(checkpoint)) == [*first, "fork", "You said: fork"]
    assert texts(session.rollback(checkpoint).values) == first
    assert checkpoint in [one.id for one in session.history()]


def test_forgetting_a_write_needs_an_acknowledgement(session, say, tmp_path):
    first = say("one")
    checkpoint = session.state().checkpoint.id
    say(f"pay {tmp_path}")
    (write,) = session.state(checkpoint).later_writes

    with pytest.raises(errors.WritesNotAcknowledged, match=write.id):
        session.rollback(checkpoint)
    assert texts(session.rollback(checkpoint, acknowledge=[write.id]).values) == first


def test_a_busy_session_follows_the_policy(client, session):
    paused = client.submit("ask", {}, session=session.id)
    paused.wait(30)
    with pytest.raises(errors.SessionBusy):
        client.submit("ask", {}, session=session.id, if_busy="reject")
    assert client.submit("ask", {}, session=session.id).get().blocked_by_run_id == paused.id

    assert client.submit("ask", {}, session=session.id, if_busy="interrupt").wait(30).state == "PAUSED"
    assert paused.get().state == "CANCELLED"


def test_a_deleted_session_is_gone_and_its_id_starts_afresh(client, session, say, tmp_path):
    first = say(f"pay {tmp_path}")
    assert "You said: paid" in str(session.export())
    assert session.id in [one.id for one in client.sessions()]
    session.delete()

    assert session.id not in [one.id for one in client.sessions()]
    assert say(f"pay {tmp_path}") == first
