"""Equal calls that LangChain makes side by side each get their own reply back, whichever asks first."""

import pytest

from tests.replay.drafting import answer, start


@pytest.mark.parametrize("form", ["as_completed", "branches", "abranches", "streamed_branches", "astreamed_branches"])
def test_racing_calls_do_not_swap_their_replies(chat, form):
    answer(chat, start(chat, form, "ask"))

    first, second = chat.notes("got")
    assert first == second
    assert len(chat.notes("paid")) == 2
