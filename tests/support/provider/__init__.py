"""A strict model provider on loopback, which speaks OpenAI's, Anthropic's and Gemini's formats and keeps a bill.

with LocalProvider() as provider:
    provider.answer(HttpError(529), Reply("Hel", error=HttpError(429)), Reply("Hello", tokens=Tokens(900, 10)))
    ChatAnthropic(model="claude-sonnet-4-5", base_url=provider.origin, api_key="unused").invoke("Hi")
    provider.requests, provider.refusals, provider.bill, provider.total_tokens, provider.usd
"""

from tests.support.provider.billing import Rates, Tokens
from tests.support.provider.script import HttpError, Reply, Request
from tests.support.provider.server import LocalProvider

__all__ = ["HttpError", "LocalProvider", "Rates", "Reply", "Request", "Tokens"]
