"""What Stepwell changes in the providers' real clients."""

from types import SimpleNamespace

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from stepwell_scheduler.calls.providers import finish_reason
from stepwell_scheduler.engine.providers import prepared
from stepwell_scheduler.policies.retries.fallbacks import Fallback
from stepwell_scheduler.policies.retries.models import retries_for
from tests.support.provider import LocalProvider, Reply


@tool
def look_up(order: int) -> str:
    """Look an order up."""
    return "shipped"


def test_anthropics_retries_become_stepwells_and_the_users_model_is_untouched():
    model = ChatAnthropic(model="any", api_key="unused", max_retries=5)
    copy = prepared(SimpleNamespace(model=model, detached=False))
    assert (copy._client.max_retries, copy._async_client.max_retries) == (0, 0)
    assert (model._client.max_retries, retries_for(model, None)) == (5, 5)


def test_a_fallback_gets_the_tools_in_its_own_providers_format():
    models = ChatOpenAI(model="any", api_key="unused"), ChatAnthropic(model="any", api_key="unused")
    for first, fallback in (models, models[::-1]):
        given, own = (model.bind_tools([look_up], tool_choice="look_up").kwargs for model in (first, fallback))
        assert Fallback(fallback).request(first, [], given).options == own


@pytest.mark.parametrize(
    ("client", "length", "filtered"),
    [(ChatOpenAI, "length", "content_filter"), (ChatAnthropic, "max_tokens", "refusal")],
)
def test_each_providers_finish_reasons_get_the_same_words(client, length, filtered, monkeypatch):
    replies = {
        "stop": Reply("Yes."),
        "tool_call": Reply(tool_calls=[{"name": "look_up", "args": {"order": 7}}]),
        "length": Reply("It is", finish=length),
        "content_filter": Reply("No", finish=filtered),
    }
    script = iter(replies.values())
    with LocalProvider(lambda messages: next(script)) as api:
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        model = client(model="any", max_tokens=100).bind_tools([look_up])

        assert [finish_reason(model.invoke("Where is it?")) for _ in replies] == list(replies)


def test_a_client_that_a_project_has_wrapped_is_left_as_it_is():
    model = ChatOpenAI(model="any", api_key="unused")
    model.root_client = wrapped = SimpleNamespace()

    copy = prepared(SimpleNamespace(model=model, detached=False, needs_usage=False))

    assert (copy.root_client, copy.root_async_client.max_retries) == (wrapped, 0)
