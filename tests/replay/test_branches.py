"""Equal calls that are made side by side each get their own reply back, whichever asks first."""

import pytest

from tests.replay.drafting import answer, start

LANGCHAINS = ["as_completed", "branches", "abranches", "streamed_branches", "astreamed_branches"]
THE_NODES_OWN = ["own_threads", "own_tasks", "to_threads", "own_agents", "other_threads"]


@pytest.mark.parametrize("form", LANGCHAINS + THE_NODES_OWN)
def test_racing_calls_do_not_swap_their_replies(chat, provider, form):
    answer(chat, start(chat, form, "ask"))

    first, second = chat.notes("got")
    assert first == second
    assert len(chat.notes("paid")) + len(provider.requests) == 2


@pytest.mark.parametrize("is_retried", [False, True])
def test_nor_do_those_that_an_async_node_gathers(chat, is_retried):
    answer(chat, chat.submit("best_of_two", is_retried))

    first, second = chat.notes("got")
    assert first == second
    assert len(chat.notes("paid")) == (4 if is_retried else 2)
