import asyncio
from collections import Counter

import pytest

from stepwell import AsyncClient
from stepwell.errors import CostBreakerOpen
from stepwell.testing import tool_call
from tests.budgets.spending import CALL, CALL_USD, ending, metric, notices
from tests.support.probing import Chat, results, say
from tests.support.waiting import until

pytestmark = pytest.mark.processes("it reads each scheduler's metrics")


def test_a_session_counts_all_its_runs_and_has_no_limit_by_default(chat, client):
    for _ in range(2):
        chat.run("spender", {"calls": 2})
    budget = client.budget("session", chat.id)
    assert (budget.tokens, budget.spent_tokens, budget.spent_usd) == (None, 4 * CALL, 0.0044)


def test_a_long_chat_goes_on_and_a_runaway_run_stops(chat, client):
    dear = {"reply": 30_000_000}
    # A new user for each turn, since this deployment limits users.
    for turn in range(3):
        client.set_budget("user", user := f"{chat.id}-{turn}", tokens=10**9)
        run = chat.run("spender", {"model": dear}, user=user)
    assert (client.budget("run", run.id).tokens, client.budget("session", chat.id).spent_tokens) == (
        5 * 10**7,
        90_000_300,
    )

    client.set_budget("user", chat.id, tokens=10**9)
    handle = chat.submit("spender", {"model": dear, "calls": 3}, user=chat.id)
    assert f"run '{handle.id}' has spent 60,000,200 of 50,000,000 tokens" in handle.wait(60).error.message
    client.set_budget("run", handle.id, tokens=10**8)
    handle.retry()
    assert chat.finish(handle).usage.total_tokens == 90_000_300


@pytest.mark.parametrize("scope", ["session", "user"])
def test_a_hard_limit_fails_the_run_with_what_was_spent_and_a_retry_goes_on(chat, client, scope):
    client.set_budget(scope, chat.id, tokens=3 * CALL + 199)
    handle = chat.submit("spender", {"calls": 5}, user=chat.id)
    run = handle.wait(60)
    assert (ending(run), run.error.type) == ("FAILED BUDGET", "BudgetExceeded")
    assert f"{scope} '{chat.id}' has spent 600 of 799 tokens, and the next model call needs 200" in run.error.message
    assert len(chat.notes("model")) == 3

    assert not client.set_budget(scope, chat.id, clear=True).overridden
    handle.retry()
    assert chat.finish(handle).usage.total_tokens == 5 * CALL


@pytest.mark.parametrize("scope", ["run", "session", "user", "agent", "tenant"])
def test_a_run_pauses_until_its_limit_is_raised(chat, client, scope):
    chat.hold("between")
    handle = chat.submit("other", {"calls": 3, "made": -1}, user=chat.id)
    chat.reach("between")
    until(lambda: handle.get().usage.total_tokens == CALL)
    owner = {"run": handle.id, "agent": "other", "tenant": ""}.get(scope, chat.id)
    try:
        spent = client.set_budget(scope, owner, on_limit="pause").spent_tokens
        client.set_budget(scope, owner, tokens=spent + CALL)
        chat.release("between")
        paused = handle.wait(60)
        assert (ending(paused), paused.usage.total_tokens) == ("PAUSED BUDGET", 2 * CALL)
        assert f"stepwell budgets set {scope}" in paused.error.message

        client.set_budget(scope, owner, tokens=spent + 2 * CALL - 1)
        assert (handle.get().state, handle.get().segment) == ("PAUSED", 1)
        client.set_budget(scope, owner, tokens=spent + 3 * CALL)
        assert chat.finish(handle).usage.total_tokens == 4 * CALL
    finally:
        client.set_budget(scope, owner, clear=True)


@pytest.mark.parametrize("scope", ["session", "user"])
def test_a_soft_warning_is_one_event_one_log_line_and_one_count(spending, chat, client, scope):
    before = metric(spending, "scheduler", "stepwell_budget_warnings_total", scope=scope)
    client.set_budget(scope, chat.id, tokens=10 * CALL)
    handle = chat.submit("spender", {"calls": 10}, user=chat.id)
    chat.finish(handle)
    assert notices(handle) == [f"{scope} '{chat.id}' has spent 1,800 of 2,000 tokens"]
    until(lambda: spending.log().count(f"{chat.id}' has spent") == 1)
    assert metric(spending, "scheduler", "stepwell_budget_warnings_total", scope=scope) == before + 1


@pytest.mark.parametrize("scope", ["session", "user"])
def test_money_is_limited_exactly_and_a_model_with_no_price_is_not_free(chat, client, scope):
    assert chat.run("spender", {"model": {"name": "homemade"}}, user=chat.id).usage.usd == 0
    client.set_budget(scope, chat.id, usd=3 * CALL_USD)
    run = chat.submit("spender", {"model": {"name": "homemade"}}, user=chat.id).wait(60)
    assert (ending(run), run.error.type, run.usage.steps) == ("FAILED BUDGET", "UnpricedModel", 0)
    assert '[prices."homemade"]' in run.error.message

    run = chat.submit("spender", {"calls": 4, "model": {}}, user=chat.id).wait(60)
    assert run.usage.steps == 3
    assert "$0.0033 of $0.0033" in run.error.message


def test_a_stop_holds_when_the_graph_catches_it(chat, client):
    client.set_budget("session", chat.id, tokens=2 * CALL)
    run = chat.submit("catching", {}).wait(60)
    assert (ending(run), run.usage.total_tokens) == ("FAILED BUDGET", 2 * CALL)
    assert "made" not in (run.output or {})


def test_parallel_calls_take_turns_at_a_budget_that_holds_only_one_reservation(chat, client):
    client.set_budget("session", chat.id, tokens=CALL + 110)
    run = chat.run("spender", {"width": 2, "model": {"reply": 10}})
    assert run.usage.total_tokens == 220
    first, second = client.run(run.id).trace().steps
    assert first.start_time + first.wait + first.duration <= second.start_time + second.wait


def test_the_session_works_after_a_budget_stops_a_tool_call(chat, client, shop):
    client.set_budget("session", chat.id, tokens=3000)
    chat.hold("pay", "research")
    handle = chat.submit("shop", say([tool_call("pay", order=7), tool_call("research", topic="kettles")]))
    chat.reach("pay")
    chat.release("research", "pay")
    assert ending(handle.wait(60)) == "FAILED BUDGET"

    run = chat.run("shop", say("Anything else?"))
    paid, researched = results(run)
    assert (paid, researched.startswith(("Not run", "Outcome unknown"))) == ("paid 7", True)
    assert shop.refusals == []


def test_a_cost_breaker_refuses_new_runs_until_it_is_reset(chat, client):
    costly = {"calls": 3, "model": {"reply": 120_000}}
    handle = chat.submit("spender", costly, user=chat.id, request_id="first")
    chat.finish(handle)
    assert notices(handle) == [f"user '{chat.id}' is spending too fast, so its cost breaker now refuses new runs"]
    with pytest.raises(CostBreakerOpen, match=f"user '{chat.id}' has spent faster"):
        chat.submit("spender", {}, user=chat.id)
    assert chat.submit("spender", costly, user=chat.id, request_id="first").id == handle.id
    chat.run("spender", {"calls": 1, "model": {}}, user=f"not {chat.id}")

    assert client.budget("user", chat.id).breaker_close_time
    assert client.reset_breaker("user", chat.id).breaker_close_time is None
    chat.run("spender", {}, user=chat.id)


def test_fifty_first_calls_with_room_for_three_start_three(spending, client):
    chats = [Chat(spending) for _ in range(50)]
    user = chats[0].id
    client.set_budget("user", user, tokens=3 * CALL)
    for chat in chats:
        chat.hold("model")
    handles = [chat.submit("spender", {}, user=user) for chat in chats]
    until(lambda: Counter(handle.get().activity for handle in handles) == {"MODEL": 3, "SLOT": 47})
    assert client.budget("user", user).reserved_tokens == 3 * CALL
    for chat in chats:
        chat.release("model")
    assert Counter(ending(handle.wait(60)) for handle in handles) == {"SUCCEEDED": 3, "FAILED BUDGET": 47}
    assert sum(len(chat.notes("model")) for chat in chats) == 3


@pytest.mark.slow
async def test_five_hundred_calls_through_two_schedulers_fill_one_budget_and_do_not_pass_it(spending, client):
    chats, limit = [Chat(spending) for _ in range(500)], 100 * CALL
    user = chats[0].id
    client.set_budget("user", user, tokens=limit)
    for chat in chats:
        chat.hold("model")
    first, second = (AsyncClient(process["address"]) for process in spending.processes("scheduler"))
    async with first, second:
        # Every reply is within its estimate, so the bound on the overshoot is 0.
        handles = await asyncio.gather(
            *(
                (first, second)[number % 2].submit(
                    "spender", {"model": {"reply": number % 100 + 1}}, session=chat.id, user=user, stream=True
                )
                for number, chat in enumerate(chats)
            )
        )
        until(lambda: metric(spending, "scheduler", "stepwell_runs_held") == 500)
        until(lambda: client.budget("user", user).reserved_tokens == limit)
        for chat in chats:
            chat.release("model")
        runs = await asyncio.gather(*(handle.wait(90) for handle in handles))

    callers = [pid for chat in chats for pid in chat.notes("model")]
    spent, budget = sum(run.usage.total_tokens for run in runs), client.budget("user", user)
    assert len(set(callers)) == 2
    assert Counter(map(ending, runs)) == {"SUCCEEDED": len(callers), "FAILED BUDGET": 500 - len(callers)}
    assert (budget.spent_tokens, budget.reserved_tokens) == (spent, 0)
    assert limit - CALL < spent <= limit
