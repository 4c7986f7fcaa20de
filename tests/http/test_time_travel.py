"""Editing and regenerating, past a tool that has no declared effect."""

import pytest
from httpx import HTTPStatusError

from stepwell.errors import WritesNotAcknowledged
from tests.http.conftest import say, texts


class Chat:
    """A thread whose first turn is small talk, and whose second has noted "a"."""

    def __init__(self, sdk, file):
        self.sdk, self.file, self.thread = sdk, file, sdk.threads.create()["thread_id"]
        self.run(input=say("hello"))
        self.before = sdk.threads.get_state(self.thread)["checkpoint"]
        self.note("a")

    def run(self, **options):
        return self.sdk.runs.wait(self.thread, "chat", **options)

    def note(self, *lines, **options):
        return self.run(input=say(",".join(f"note {self.file}={line}" for line in lines)), **options)

    def edit(self, *lines):
        return self.note(*lines, checkpoint=self.before)

    def regenerate(self):
        history = self.sdk.threads.get_history(self.thread, limit=4)
        return self.run(checkpoint=history[-1]["checkpoint"])

    def decide(self, kind, **more):
        return self.run(command={"resume": {"decisions": [{"type": kind, **more}]}})

    @property
    def lines(self):
        return self.file.read_text().split()


@pytest.fixture
def chat(sdk, tmp_path):
    return Chat(sdk, tmp_path / "notes")


def asked(values):
    return [
        action["args"]["what"][-1]
        for one in values.get("__interrupt__", ())
        for action in one["value"]["action_requests"]
    ]


def test_the_same_call_gets_its_result_however_often_the_thread_goes_back(chat):
    answers = [texts(chat.regenerate())[-1], texts(chat.regenerate())[-1], texts(chat.edit("a"))[-1]]

    assert (answers, chat.lines) == (["line 1"] * 3, ["a"])


def test_a_call_that_has_been_replayed_is_known_again(chat):
    chat.regenerate()

    assert (texts(chat.note("a"))[-1], texts(chat.note("b"))[-1]) == ("line 2", "line 3")


def test_one_forgotten_call_answers_only_one_new_one(chat):
    assert (sorted(texts(chat.edit("a", "a"))[-3:-1]), chat.lines) == (["line 1", "line 2"], ["a", "a"])


def test_a_different_call_asks_once_for_approval(chat):
    (question,) = chat.edit("b")["__interrupt__"]
    assert "already ran" in question["value"]["action_requests"][0]["description"]
    assert chat.lines == ["a"]

    assert texts(chat.decide("approve"))[-1] == "line 2"
    assert texts(chat.note("c"))[-1] == "line 3"
    assert asked(chat.note("a")) == ["a"]


def test_a_rejected_call_does_not_run_and_the_next_asks_again(chat):
    chat.edit("b")

    assert "not twice" in texts(chat.decide("reject", message="not twice"))[-1]
    assert (asked(chat.note("b")), chat.lines) == (["b"], ["a"])


def test_a_later_turn_never_gets_the_old_result(chat):
    chat.run(input=say("never mind"), checkpoint=chat.before)

    assert asked(chat.note("a")) == ["a"]
    assert texts(chat.decide("approve"))[-1] == "line 2"
    assert texts(chat.note("a"))[-1] == "line 3"


def test_an_edit_of_the_state_and_a_copy_are_guarded_too(chat, sdk):
    sdk.threads.update_state(chat.thread, say("never mind"), checkpoint=chat.before, as_node="model")
    copy = sdk.threads.copy(chat.thread)["thread_id"]

    assert texts(chat.note("a"))[-1] == "line 1"
    assert asked(sdk.runs.wait(copy, "chat", input=say(f"note {chat.file}=a"))) == ["a"]
    assert chat.lines == ["a"]


def test_returning_to_the_branch_that_made_the_call_ends_the_guard(chat, sdk):
    first_branch = sdk.threads.get_state(chat.thread)["checkpoint"]
    chat.run(input=say("never mind"), checkpoint=chat.before)

    assert texts(chat.note("b", checkpoint=first_branch))[-1] == "line 2"


def test_an_acknowledged_call_is_not_guarded(chat, grpc):
    (call,) = grpc.session(chat.thread).state(chat.before["checkpoint_id"]).later_writes
    with pytest.raises(WritesNotAcknowledged):
        grpc.session(chat.thread).rollback(chat.before["checkpoint_id"])

    chat.note("a", checkpoint=chat.before, config={"configurable": {"acknowledged_call_ids": [call.id]}})

    assert chat.lines == ["a", "a"]


def test_a_result_that_holds_the_old_conversation_is_not_replayed(chat):
    chat.run(input=say("hand_over x"))

    assert asked(chat.run(input=say("hand_over x"), checkpoint=chat.before)) == ["x"]
    assert texts(chat.decide("approve")) == ["hello", "one two three", "hand_over x", "", "handed over", "handed over"]


def test_an_end_user_may_approve_a_repeat_and_nothing_more(stepwell, sdk_for, tenant, tmp_path):
    chat = Chat(sdk_for(stepwell.key(tenant=tenant, user="ann")), tmp_path / "notes")
    (question,) = chat.edit("b")["__interrupt__"]
    assert question["value"]["review_configs"][0]["allowed_decisions"] == ["approve", "reject"]
    with pytest.raises(HTTPStatusError, match="403"):
        chat.decide("edit", edited_action={"name": "note", "args": {"what": f"{chat.file}=z"}})

    chat.decide("approve")
    assert chat.lines == ["a", "b"]

    chat.run(input=say("pay 1"))
    with pytest.raises(HTTPStatusError, match="403"):
        chat.decide("approve")


def test_a_tool_that_reads_the_state_is_replayed_only_if_nothing_was_edited(chat):
    before = chat.sdk.threads.get_state(chat.thread)["checkpoint"]
    first = texts(chat.run(input=say("quote this")))[-1]

    assert texts(chat.regenerate())[-1] == first
    assert asked(chat.run(input=say("quote this"), checkpoint=before)) != []
