"""Stepwell's tokens and money equal the provider's bill, through the real integrations and SDKs."""

import uuid
from pathlib import Path

import pytest

from tests.budgets.spending import ending, list_prices
from tests.support.deployments import InProcessDeployment
from tests.support.provider import HttpError, LocalProvider, Rates, Reply, Tokens

MODELS = {
    "chat": {"api": "chat", "model": "gpt-6-astra"},
    "responses": {"api": "responses", "model": "gpt-6-astra"},
    "azure": {"api": "azure", "azure_deployment": "gpt-5"},
    "anthropic": {"api": "anthropic", "model": "claude-opus-5-5"},
    "gemini": {"api": "gemini", "model": "gemini-2.5-flash"},
}
USED = Tokens(9000, 700, cached=4000, reasoning=300)


def ways(first, *others):
    return pytest.mark.parametrize("way", [first, *(pytest.param(way, marks=pytest.mark.slow) for way in others)])


@pytest.fixture(scope="module")
def provider():
    with LocalProvider() as provider:
        provider.prices["negotiated"] = Rates(2, 8, cached=0.5, written_for_long=5, search=0.004)
        provider.deployments = {"large": "gpt-4o", "small": "gpt-4o-mini"}
        yield provider


@pytest.fixture(scope="module")
def client():
    with list_prices(), InProcessDeployment(Path(__file__).parent / "agents/billed.toml") as deployment:
        yield deployment.client


@pytest.fixture
def ask(client, provider):
    """Runs the graph in a session of the test's own, which is `ask.session`."""

    def run(model, reply, way="ainvoke", **order):
        provider.answer(reply)
        order |= {"model": model | {"origin": provider.origin}, "way": way}
        return client.submit("billed", order, session=run.session).wait(60)

    run.session = uuid.uuid4().hex
    return run


def assert_equals_bill(run, provider, ends="SUCCEEDED"):
    assert ending(run) == ends, run.error
    assert provider.usd > 0
    assert (run.usage.total_tokens, run.usage.usd) == (provider.total_tokens, pytest.approx(provider.usd))
    assert run.usage.cached_tokens == sum(charge.tokens.cached for charge in provider.bill)
    assert not run.usage.estimated


@pytest.mark.parametrize("api", MODELS)
@ways("invoke", "ainvoke", "stream", "astream", "events")
def test_cached_and_reasoning_tokens_count_once(ask, provider, api, way):
    assert_equals_bill(ask(MODELS[api], Reply("Yes, sir.", reasoning="Hm.", tokens=USED), way), provider)


CASES = {
    "flex": ("chat", {"service_tier": "flex"}, {}),
    "fast": ("chat", {"service_tier": "fast"}, {}),
    "ultrafast": ("responses", {"service_tier": "ultrafast"}, {}),
    "ultrafast at a rate of its own": ("responses", {"model": "gpt-6.2-astra", "service_tier": "ultrafast"}, {}),
    "ultrafast that is not granted": ("responses", {"service_tier": "ultrafast"}, {"tier": "default"}),
    "the project's default tier": ("chat", {}, {"tier": "priority"}),
    "priority at Azure": ("azure", {"service_tier": "priority"}, {}),
    "priority at Google": ("gemini", {"service_tier": "priority"}, {}),
    "flex at Google": ("gemini", {"service_tier": "flex"}, {}),
    "fast Claude": ("anthropic", {"model_kwargs": {"speed": "fast"}}, {}),
    "fast Claude that is not granted": ("anthropic", {"model_kwargs": {"speed": "fast"}}, {"tier": "standard"}),
    "Claude in the US": ("anthropic", {"inference_geo": "us"}, {"tokens": Tokens(900, 70, searches=1)}),
    "cache writes by duration": ("anthropic", {}, {"tokens": Tokens(9000, 70, written=900, written_for_long=8000)}),
    "cache writes at OpenAI": (
        "responses",
        {"model": "gpt-6.2-astra"},
        {"tokens": Tokens(9000, 70, cached=1000, written=2000, written_for_long=5000)},
    ),
    "long context at OpenAI": ("chat", {"service_tier": "flex"}, {"tokens": Tokens(300_000, 70, cached=100_000)}),
    "long context at Google": ("gemini", {"model": "gemini-3.1-pro-preview"}, {"tokens": Tokens(250_000, 70)}),
    "audio": ("gemini", {"model": "gemini-3-flash-preview"}, {"tokens": Tokens(900, 70, cached=100, audio_input=600)}),
    "searches at OpenAI": ("responses", {"service_tier": "ultrafast"}, {"tokens": Tokens(900, 70, searches=3)}),
    "searches of Gemini 2": ("gemini", {}, {"tokens": Tokens(900, 70, searches=3)}),
    "searches of Gemini 3": ("gemini", {"model": "gemini-3-flash-preview"}, {"tokens": Tokens(900, 70, searches=3)}),
    "compaction by Anthropic": ("anthropic", {}, {"tokens": Tokens(900, 70, compaction=Tokens(150_000, 3000))}),
    "a name that is a path": ("gemini", {"model": "models/gemini-2.5-flash"}, {}),
    "a stream whose usage LangChain drops": ("anthropic", {"stream_usage": False}, {}),
    "a configured price": (
        "anthropic",
        {"model": "negotiated"},
        {"tokens": Tokens(900, 70, cached=100, written=200, written_for_long=300, searches=2)},
    ),
}


@ways("astream", "ainvoke")
@pytest.mark.parametrize(("api", "settings", "served"), CASES.values(), ids=CASES)
def test_a_call_costs_the_list_price_of_what_served_it(ask, client, provider, api, settings, served, way):
    client.set_budget("session", ask.session, usd=100)

    assert_equals_bill(ask(MODELS[api] | settings, Reply("Yes.", **{"tokens": USED} | served), way), provider)
    assert client.budget("session", ask.session).spent_usd == pytest.approx(provider.usd, abs=1e-8)


@pytest.mark.parametrize(
    ("api", "options"),
    [("responses", {"service_tier": "ultrafast"}), ("anthropic", {"speed": "fast"})],
)
def test_a_dearer_tier_is_reserved_before_the_call(ask, client, provider, api, options):
    model = MODELS[api] | {"max_tokens": 1000}
    standard = provider.prices[model["model"]].price(Tokens(0, 1000), ())
    client.set_budget("session", ask.session, usd=1.5 * standard)

    assert (ending(ask(model, "Yes.", options=options)), provider.bill) == ("FAILED BUDGET", [])
    assert_equals_bill(ask(model, "Yes.", options={}), provider)


@ways("astream", "ainvoke")
@pytest.mark.parametrize("deployments", [("large", "small"), ("gpt-4o", "gpt-4o-mini")])
def test_each_azure_deployment_costs_what_its_model_does(ask, provider, deployments, way):
    for name in deployments:
        assert_equals_bill(ask({"api": "azure", "azure_deployment": name}, Reply("Yes.", tokens=USED), way), provider)


def test_under_a_dollar_budget_a_deployment_needs_a_model_or_a_price(ask, client, provider):
    client.set_budget("session", ask.session, usd=100)
    assert_equals_bill(ask({"api": "azure", "azure_deployment": "gpt-4o"}, "Yes."), provider)

    refused = ask({"api": "azure", "azure_deployment": "small"}, "Yes.")
    assert (refused.error.type, provider.bill) == ("UnpricedModel", [])
    assert '[prices."small"]' in refused.error.message

    assert_equals_bill(ask({"api": "azure", "azure_deployment": "small", "model": "gpt-4o-mini"}, "Yes."), provider)
    assert_equals_bill(ask({"api": "azure", "azure_deployment": "negotiated", "model": "gpt-4o"}, "Yes."), provider)


@pytest.mark.parametrize("api", ["chat", "responses"])
@ways("astream", "ainvoke", "stream", "invoke")
@pytest.mark.parametrize(
    "reply",
    [
        Reply('{"total": 1', finish="length", tokens=Tokens(50_000, 8000)),
        Reply('{"total": "much"}', tokens=USED),
    ],
    ids=["too long", "invalid"],
)
def test_structured_output_that_fails_to_parse_is_charged(ask, provider, api, reply, way):
    assert_equals_bill(ask(MODELS[api], reply, way, structured=True), provider, "FAILED ERROR")


def test_a_reply_that_azure_filters_is_charged(ask, provider):
    assert_equals_bill(ask(MODELS["azure"], Reply(finish="content_filter", tokens=USED)), provider, "FAILED ERROR")


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "gemini"])
def test_a_hit_in_langchains_cache_is_free(ask, provider, api):
    run = ask(MODELS[api], Reply("Yes.", tokens=USED), cached=True, prompts=["Hello", "Hello", "Bye"])

    assert (run.usage.steps, len(provider.bill)) == (3, 2)
    assert_equals_bill(run, provider)


def test_the_calls_inside_a_model_each_cost_their_own_price(ask, provider):
    committee = {"api": "committee", "members": [MODELS["chat"], MODELS["anthropic"], MODELS["gemini"]]}
    run = ask(committee, Reply("Yes.", tokens=USED), "invoke")

    assert (run.usage.steps, len(provider.bill)) == (1, 3)
    assert_equals_bill(run, provider)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "gemini"])
def test_a_stream_that_fails_before_any_content_is_free(ask, provider, api):
    run = ask(MODELS[api], Reply(error=HttpError(400)), "astream")

    assert (ending(run), run.usage.total_tokens, provider.bill) == ("FAILED ERROR", 0, [])


@pytest.mark.parametrize(
    ("api", "content"),
    [
        ("chat", {"tool_calls": [{"name": "save", "args": {"text": "abc " * 100}}]}),
        *((api, {"reasoning": "abc " * 100}) for api in ("responses", "anthropic", "gemini")),
    ],
)
def test_a_stream_that_fails_before_any_text_is_charged_for_its_thoughts_and_arguments(ask, api, content):
    usage = ask(MODELS[api], Reply(**content, error=HttpError(400), tokens=Tokens(9000, 100)), "astream").usage

    assert (usage.estimated, usage.output_tokens) == (True, pytest.approx(100, abs=5))
    # These two count the input before they write.
    assert (usage.input_tokens == 9000) == (api in ("anthropic", "gemini"))
