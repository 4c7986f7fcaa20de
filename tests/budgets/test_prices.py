"""Finding a model's price by its name, and reading what an odd server reports."""

import contextvars
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import Usage
from langchain_openai import OpenAIEmbeddings

from stepwell._config.budgets import PriceSettings
from stepwell.v1.trace_pb2 import Step
from stepwell_scheduler.calls.call import CURRENT_CALL, Call
from stepwell_scheduler.policies.budgets.prices import Prices, _cost
from stepwell_scheduler.policies.budgets.quantities import items_of
from stepwell_scheduler.policies.budgets.receipts import Receipt, collecting, current_receipt
from tests.budgets.spending import list_prices

MILLION = {"input_tokens": 1_000_000}


def prices(**configured):
    overrides = {name: PriceSettings(input=usd, output=0) for name, usd in configured.items()}
    return Prices(SimpleNamespace(settings=SimpleNamespace(prices=overrides)))


def call(name, provider, model=None):
    """A model whose class has no name for it, as Bedrock's have not, is named by its description."""
    model = model or SimpleNamespace()
    described = {"ls_provider": provider, "ls_model_name": name}
    return SimpleNamespace(model=model, step=Step(name=type(model).__name__), describe_model=lambda: described)


def test_each_clouds_names_for_a_model_have_that_clouds_price():
    expected = {
        ("global.anthropic.claude-opus-5-5", "amazon_bedrock"): 4,
        ("us.anthropic.claude-opus-5-5", "amazon_bedrock"): 4.4,
        ("eu.anthropic.claude-opus-5-5", "anthropic-bedrock"): 4.4,
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.amazon.nova-pro-v1:0", "amazon_bedrock"): 0.8,
        ("claude-opus-5-5@default", "anthropic"): 4,
        ("claude-haiku-4-5@20251001", "google_vertexai"): 1,
        ("publishers/google/models/gemini-2.5-flash", "google_vertexai"): 0.3,
        ("models/gemini-embedding-001", "google_genai"): 0.15,
    }
    known = prices()
    with list_prices():
        assert {key: known.of(call(*key))(MILLION, {}) for key in expected} == pytest.approx(expected)


def test_a_reply_from_bedrock_does_not_hide_its_region():
    price = prices().of(call("us.anthropic.claude-opus-5-5", "amazon_bedrock"), "claude-opus-5-5")

    with list_prices():
        assert price(MILLION, {}) == pytest.approx(4.4)


def test_an_embedding_model_is_priced_by_its_package():
    model = OpenAIEmbeddings(api_key="unused")

    assert prices().of(call("text-embedding-3-small", None, model))(MILLION, {}) == pytest.approx(0.02)


def test_a_configured_price_comes_before_that_of_the_model_that_served():
    assert prices(mine=7).of(call("models/mine", "google_genai"), "gemini-2.5-flash")(MILLION, {}) == 7


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ("much", 0),
        ({"prompt_tokens": "9", "completion_tokens": -1}, 0),
        ({"prompt_tokens": 90, "completion_tokens": 5, "total_tokens": 100, "prompt_tokens_details": None}, 100),
        ({"prompt_tokens": 90, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 500}}, 100),
        ({"prompt_tokens": 90, "completion_tokens": 10, "prompt_tokens_details": {"audio_tokens": 500}}, 100),
    ],
)
def test_figures_that_make_no_sense_fail_nothing(usage, tokens):
    receipt = Receipt(None)
    for data in ([], {"type": 7}, {"choices": [{"finish_reason": "stop"}]}, {"choices": [None], "usage": usage}):
        receipt.read("response", data)
    [item] = items_of(*receipt.responses)

    assert item.tokens == tokens
    assert (prices().of(call("gpt-audio", "openai"))(item.counts, {}) > 0) == bool(tokens)


def test_a_try_that_was_left_behind_adds_nothing_to_the_next():
    def two_tries(call):
        CURRENT_CALL.set(call)
        with collecting(call):
            left_behind = contextvars.copy_context()
            assert left_behind.run(current_receipt)
        with collecting(call):
            assert current_receipt()
            assert left_behind.run(current_receipt) is None

    contextvars.Context().run(two_tries, object.__new__(Call))


def test_plain_text_costs_what_the_library_says_at_every_listed_price():
    counts, now = {"input_tokens": 1234, "output_tokens": 567}, datetime.now(UTC)
    listed = {repr(one := model.get_prices(now)): one for seller in get_snapshot().providers for model in seller.models}
    assert len(listed) > 100
    for price in listed.values():
        assert _cost(price, counts, 1.0) == float(price.calc_price(Usage(**counts))["total_price"]), price
