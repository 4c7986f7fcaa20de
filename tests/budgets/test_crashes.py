"""With no budget for users in the config, and a short lease."""

import pytest

from tests.budgets.spending import CALL, CONFIG, ending, metric
from tests.support.deployments import ForkedDeployment
from tests.support.probing import Chat, deploy
from tests.support.waiting import until


@pytest.fixture(scope="module")
def spending(tmp_path_factory, shop):
    env = shop.env | {"STEPWELL_SCHEDULER__LEASE": "2s"}
    with deploy(tmp_path_factory.mktemp("probes"), CONFIG, env, using=ForkedDeployment) as running:
        yield running


def test_state_is_asked_only_about_users_who_have_a_limit_even_one_set_in_the_middle_of_a_run(spending, chat, client):
    def asked():
        return metric(spending, "state", "stepwell_rpc_seconds_count", method="Reserve")

    before, unlimited = asked(), Chat(spending)
    chat.hold("between")
    handle = chat.submit("spender", {"calls": 3}, user=chat.id)
    chat.reach("between")
    assert asked() <= before + bool(list(client.budgets()))

    client.set_budget("user", chat.id, tokens=CALL)
    chat.release("between")
    run = handle.wait(60)
    assert (ending(run), run.usage.steps) == ("FAILED BUDGET", 2)

    before = asked()
    for _ in range(2):
        unlimited.run("spender", {"calls": 3}, user=unlimited.id)
    assert asked() == before + 1


def test_a_crash_after_reserving_locks_nobody_out_and_forgets_only_the_call_under_way(chat, client):
    client.set_budget("user", chat.id, tokens=2 * CALL + 100)
    chat.hold("between")
    handle = chat.submit("spender", {"calls": 2}, user=chat.id)
    chat.reach("between")
    chat.hold("model")
    chat.release("between")
    until(lambda: len(chat.notes("model")) == 2)
    chat.crash_at("model")

    assert chat.finish(handle).attempt > 1
    assert client.budget("session", chat.id).spent_tokens == 2 * CALL
    budget = client.budget("user", chat.id)
    assert (budget.spent_tokens, budget.reserved_tokens) == (2 * CALL + 100, 0)
