import json
import re

import pytest

from tests.budgets.spending import ending
from tests.support.provider import HttpError, LocalProvider, Reply, Tokens
from tests.support.waiting import until


def reporting(tokens):
    return LocalProvider(lambda _: Reply("Hello", tokens=tokens))


def ask(chat, url, provider="openai", turns=("Hi",), **more):
    return chat.submit("asker", {"provider": provider, "url": url, "turns": turns, **more}, user=chat.id).wait(60)


def test_cached_tokens_count_once_in_the_shapes_of_openai_and_anthropic(chat, client):
    with reporting(Tokens(1000, 10, cached=800)) as server:
        openai = ask(chat, server.url).usage
    with reporting(Tokens(1000, 10, cached=800, written=50)) as server:
        anthropic = ask(chat, server.origin, "anthropic").usage

    for usage in (openai, anthropic):
        assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (1000, 800, 10)
        assert (usage.total_tokens, usage.estimated) == (1010, False)
    assert openai.usd == pytest.approx((200 * 2.5 + 800 * 1.25 + 10 * 10) / 1e6)
    assert anthropic.usd == pytest.approx((150 * 3 + 800 * 0.3 + 50 * 3.75 + 10 * 15) / 1e6)
    assert client.budget("user", chat.id).spent_tokens == 2020


@pytest.mark.parametrize("figures", [None, Tokens(0, 0)])
def test_a_provider_that_reports_no_usage_is_charged_a_flagged_estimate(chat, client, figures):
    with reporting(figures) if figures else LocalProvider(lambda _: "Hello", report_usage=False) as server:
        usage = ask(chat, server.url, turns=["x" * 388]).usage
    assert (usage.estimated, usage.input_tokens, usage.output_tokens > 0, usage.usd > 0) == (True, 100, True, True)
    assert client.budget("user", chat.id).spent_tokens == usage.total_tokens


def test_a_request_that_the_provider_refuses_costs_nothing(chat, client):
    with LocalProvider(lambda _: HttpError(429)) as server:
        assert ending(ask(chat, server.url)) == "FAILED ERROR"
    until(lambda: not client.budget("user", chat.id).reserved_tokens)
    assert client.budget("user", chat.id).spent_tokens == 0


def test_a_stream_that_is_cancelled_after_a_hundred_tokens_is_charged_for_them(chat, client):
    handle = chat.submit("slow", {}, user=chat.id)
    until(lambda: chat.notes("streamed"))
    handle.cancel()
    run = handle.wait(60)
    assert (ending(run), run.usage.estimated) == ("CANCELLED", True)
    assert (run.usage.input_tokens, run.usage.output_tokens) == (100, 100)
    assert [step.usage.total_tokens for step in handle.trace().steps] == [200]
    assert client.budget("session", chat.id).spent_tokens == 200
    until(lambda: client.budget("user", chat.id).spent_tokens == 200)
    assert client.budget("user", chat.id).reserved_tokens == 0


def test_a_stream_that_the_graph_stops_reading_is_charged_for_what_it_sent(chat, client):
    usage = chat.run("slow", {"made": 1}, user=chat.id).usage
    assert (usage.estimated, usage.input_tokens, usage.output_tokens) == (True, 100, 1)
    until(lambda: client.budget("user", chat.id).spent_tokens == 101)


def test_the_estimate_counts_tool_schemas_and_chinese_and_follows_reported_usage(chat, client):
    turns = ["我的订单还没有送到请帮我查一下物流信息好"] * 200

    def estimate(**request):
        client.set_budget("session", chat.id, tokens=0)
        refusal = ask(chat, server.url, **request).error.message
        client.set_budget("session", chat.id, clear=True)
        return int(re.search(r"needs ([\d,]+) tokens", refusal)[1].replace(",", "")) - 10

    with reporting(Tokens(15_000, 10)) as server:
        words, whole = estimate(turns=turns, tools=0), estimate(turns=turns, tools=40)
        assert ending(ask(chat, server.url, turns=turns, tools=40)) == "SUCCEEDED"
        corrected = estimate(turns=turns, tools=40)

    assert words == 200 * (20 + 3)
    assert whole - words == pytest.approx(len(json.dumps(server.requests[0]["tools"])) / 4, rel=0.1)
    assert whole < 10_000
    assert corrected == pytest.approx(15_000, abs=1)
