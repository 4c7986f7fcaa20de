import json
import re
import threading
from pathlib import Path

import pytest

from tests.support.checks import nonempty
from tests.support.deployments import ForkedDeployment
from tests.support.probing import Chat, deploy, results
from tests.support.provider import HttpError, LocalProvider

WINDOW = 2000


class Provider(LocalProvider):
    """A summary lists the turns that it has heard of. "read N W" fetches N pairs of pages of W words."""

    def __init__(self):
        super().__init__(self._reply)

    def reset(self):
        super().reset()
        self.trouble = None
        self.released = threading.Event()

    def chats(self):
        return [one["messages"] for one in self.requests if not _is_for_a_summary(one["messages"])]

    def summaries(self):
        return [one["messages"][-1]["content"] for one in self.requests if _is_for_a_summary(one["messages"])]

    def largest(self):
        return max(charge.tokens.input for charge in self.bill)

    def _reply(self, messages):
        if _is_for_a_summary(messages):
            turns = [int(one) for one in re.findall(r"turn(\d+)", messages[-1]["content"])] or [0]
            return (
                f"<summary>GIST turn{min(turns)} to turn{max(turns)}</summary>"
                if self.trouble is None
                else self.trouble
            )
        order = next(one["content"] for one in reversed(messages) if one["role"] == "user")
        if order == "hold":
            self.released.wait(60)
        done = re.search(r"bottom(\d+)$", messages[-1]["content"])
        if order.startswith("delegate") and messages[-1]["role"] == "user":
            return {"name": "delegate", "args": {"task": order.removeprefix("delegate ")}}
        if order.startswith("read"):
            pairs, words = map(int, order.split()[1:])
            if (page := int(done[1]) if done else 0) < 2 * pairs:
                return [{"name": "fetch", "args": {"words": words, "page": page + step}} for step in (1, 2)]
        return "Very well."


def _is_for_a_summary(messages):
    return "running summary" in messages[0]["content"]


def turn(number, words=100, **fields):
    return {"role": "user", "content": f"turn{number} {'abc ' * words}", **fields}


def history(turns, words=100):
    """So many turns, of which the last is unanswered."""
    answer = {"role": "assistant", "content": "Very well."}
    return {"messages": [one for number in range(1, turns + 1) for one in (turn(number, words), answer)][:-1]}


def talk(chat, agent, numbers, words=100):
    return [chat.run(agent, {"messages": [turn(number, words)]}) for number in numbers][-1]


def gist(messages):
    return re.search(r"GIST[^\"]*", json.dumps(messages))[0]


def notices(handle):
    return [event.data["message"] for event in handle.events() if event.kind == "NOTICE"]


@pytest.fixture(scope="module")
def server():
    with Provider() as running:
        yield running


@pytest.fixture
def provider(server):
    server.reset()
    return server


def deploy_talkers(folder, server, **options):
    config, env = Path(__file__).parent / "agents/stepwell.toml", server.env | {"STEPWELL_SCHEDULER__LEASE": "30s"}
    return deploy(folder, config, env, **options)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, server):
    with deploy_talkers(tmp_path_factory.mktemp("probes"), server) as running:
        yield running


@pytest.fixture
def forked(tmp_path, server):
    with deploy_talkers(tmp_path, server, using=ForkedDeployment) as running:
        yield running


@pytest.fixture
def chat(deployment, provider):
    return Chat(deployment)


@pytest.mark.slow
def test_two_hundred_turns_stay_in_the_window_with_what_was_pinned(chat, provider):
    chat.session.set_attributes({"order": "A-7741"}, pinned=True)
    chat.session.set_attributes({"mood": "unpinned"})
    talk(chat, "by_size", [1])
    chat.run("by_size", {"messages": [turn(2, key_turn=True)]})
    run = talk(chat, "by_size", range(3, 201))
    assert provider.largest() <= WINDOW
    assert len(provider.chats()) == 200
    for number, messages in enumerate(provider.chats(), 1):
        contents = [message["content"] for message in messages]
        assert contents[:3] == [
            "You help with orders.",
            'Facts pinned to this session:\norder: "A-7741"',
            turn(1)["content"],
        ]
        assert number < 3 or contents[contents.index(turn(2)["content"]) + 1] == "Very well."
        assert contents[-1] == turn(number)["content"]
    assert gist(provider.chats()[-1]).startswith("GIST turn1 to turn19")
    folded = [int(one) for asked in provider.summaries() for one in re.findall(r"User: turn(\d+)", asked)]
    assert folded == list(range(1, len(nonempty(folded)) + 1)), "each turn is read once, though the session is pruned"
    assert len(provider.summaries()) < 60
    assert len(list(chat.session.history())) < 200
    assert [one["content"] for one in run.output["messages"][::2]] == [turn(n)["content"] for n in range(1, 201)]


def test_a_summary_every_five_turns_brings_12000_tokens_under_3000(chat, provider):
    run = talk(chat, "by_turns", range(1, 41), words=300)
    assert sum(len(message["content"].split()) for message in run.output["messages"]) >= 12_000
    assert provider.largest() <= 3000
    assert [len(re.findall("User: ", asked)) for asked in provider.summaries()] == [5] * 7


def test_a_history_far_past_the_window_is_read_in_batches(chat, provider):
    chat.run("by_size", history(60))
    assert len(provider.summaries()) > 3
    assert provider.largest() <= WINDOW
    assert gist(provider.chats()[-1]) == "GIST turn1 to turn58"


@pytest.mark.parametrize("order", ["read 12 150", "delegate read 12 150"])
def test_one_long_turn_is_folded_between_its_calls(chat, provider, order):
    talk(chat, "by_size", [1])
    assert chat.run("by_size", {"messages": [order]}).output["messages"][-1]["content"] == "Very well."
    assert provider.largest() <= WINDOW
    assert 2 <= len(provider.summaries()) <= 12
    assert ("GIST" in json.dumps(provider.chats()[-1])) is (order == "read 12 150"), "a sub-agent's summary is its own"


def test_an_oversized_result_is_cut_for_the_model_alone(chat, provider):
    run = chat.run("by_size", {"messages": ["read 1 20000"]})
    seen = provider.chats()[-1][-1]["content"]
    assert re.fullmatch(r"top2 .*\n\[\.\.\. \d+ characters cut, to fit the context window \.\.\.\]\n.*bottom2", seen)
    assert provider.largest() <= WINDOW
    assert len(results(run)[1].split()) == 20_002


@pytest.mark.parametrize(
    "trouble", [HttpError(429, "SLOW"), "", "<summary>SLOW and", "SLOW " * 2000], ids=["429", "empty", "half", "long"]
)
def test_a_failed_summary_leaves_the_earlier_view(chat, provider, trouble):
    chat.run("by_turns", history(7))
    provider.trouble = trouble
    chat.run("by_turns", {"messages": history(14)["messages"][14:]})
    assert len(provider.summaries()) >= 2
    view = json.dumps(provider.chats()[-1])
    assert gist(provider.chats()[-1]) == "GIST turn1 to turn5"
    assert "SLOW" not in view
    assert all(f"turn{number} " in view for number in range(6, 15))
    provider.trouble = None
    talk(chat, "by_turns", [15])
    assert gist(provider.chats()[-1]) == "GIST turn1 to turn13"


def test_without_a_summary_the_request_still_fits(chat, provider):
    handle = chat.submit("cut_off", history(30))
    chat.finish(handle)
    assert provider.largest() <= WINDOW
    assert "The user wants" not in json.dumps(provider.chats())
    assert notices(handle) == [
        "the summary model broke off, so the earlier view stays",
        "part of the conversation is left out of this request, to fit the window of 2000 tokens",
    ]


def test_a_summary_is_metered_and_traced_but_not_streamed(chat, provider):
    handle = chat.submit("streamer", history(13))
    run = chat.finish(handle)
    assert "".join(event.text for event in handle.events() if event.kind == "TOKEN") == "Very well."
    assert (run.usage.total_tokens, run.usage.steps) == (provider.total_tokens, 1)
    outputs = [step.output["content"] for step in handle.trace().steps]
    assert outputs[-2:] == ["<summary>GIST turn1 to turn11</summary>", "Very well."]


def test_summaries_follow_forks_rollbacks_and_edits(chat, provider, deployment):
    chat.run("by_turns", history(7))
    early = chat.session.state().checkpoint.id
    run = talk(chat, "by_turns", range(8, 13))
    assert gist(provider.chats()[-1]) == "GIST turn1 to turn10"

    def continued(session):
        provider.reset()
        talk(Chat(deployment, session.id), "by_turns", [99])
        return gist(provider.chats()[-1]), provider.summaries()

    assert continued(chat.session.fork()) == ("GIST turn1 to turn10", [])
    assert continued(chat.session.fork(early)) == ("GIST turn1 to turn5", [])

    chat.session.update_state({"messages": [turn(77, id=run.output["messages"][14]["id"])]})
    edited, (asked,) = continued(chat.session)
    assert edited == "GIST turn1 to turn77"
    assert asked.startswith("The summary so far:\nGIST turn1 to turn5\n")

    chat.session.rollback(early)
    assert continued(chat.session) == ("GIST turn1 to turn5", [])


def test_a_message_that_cannot_fit_fails_its_own_run_alone(chat, provider):
    run = chat.submit("by_size", {"messages": [turn(1, words=5000)]}).wait(60)
    assert (run.state, run.error.type, provider.requests) == ("FAILED", "ContextWindow", [])
    talk(chat, "by_size", [2])
    assert provider.largest() <= WINDOW


def test_a_window_that_nothing_states_is_asked_for(chat):
    run = chat.submit("unknown", history(1)).wait(60)
    assert run.error.message == "scripted does not state its window; see agents.unknown.memory.context_window"


def test_a_new_scheduler_extends_a_summary_that_no_checkpoint_followed(forked, provider):
    chat = Chat(forked)
    handle = chat.submit("by_turns", {"messages": [*history(7)["messages"][:-1], "hold"]})
    next(event for event in handle.events() if event.kind == "NOTICE")
    handle.cancel()
    assert handle.wait(60).state == "CANCELLED"
    forked.restart("scheduler")
    provider.released.set()
    provider.reset()
    talk(chat, "by_turns", range(7, 13))
    (asked,) = provider.summaries()
    assert asked.startswith("The summary so far:\nGIST turn1 to turn5\n\nThe new messages:\nUser: turn6 ")
