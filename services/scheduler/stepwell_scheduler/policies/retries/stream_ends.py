"""Fails a streamed reply that ends with no finish reason, if its server is one that sends them.

LangChain checks this only at the providers' own addresses, since some compatible servers never send a reason. So each
server's behaviour is learnt. While it is unknown, a reply with no reason is asked for once more to find out.
"""

import threading
from typing import Any

from cachetools import LRUCache
from langchain_core.exceptions import IncompleteStreamError

from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.providers import (
    FAILED_STOPS,
    has_tool_calls,
    is_compatible_client,
    is_openai,
    stop_reasons,
)
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.policy import Links, Policy, Services

_MAX_SERVERS = 10_000
_ADDRESS_FIELDS = ("anthropic_api_url", "azure_endpoint", "base_url", "openai_api_base")


class DoubtfulEnd(IncompleteStreamError):
    """A stream from an unknown server has ended with no finish reason. The next try checks it, and is no retry."""


class _KnownServers:
    """Remembers whether a server sends finish reasons, by its address, the model, and whether tools are called."""

    def __init__(self, services: Services) -> None:
        self.sends_reasons: LRUCache[tuple[str, str, bool], bool] = LRUCache(_MAX_SERVERS)
        self.lock = threading.Lock()


class StreamEndCheck(Policy):
    """Turns a stream that broke off into an error, which the model's retries then handle."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._servers = services.shared(_KnownServers)

    def links(self) -> Links:
        return Links(model=self._check)

    async def _check(self, call: ModelCall, next: Next) -> Any:
        result = await next()
        if not call.verbatim and any(stop_reasons(reply) & FAILED_STOPS for reply in call.replies):
            raise IncompleteStreamError(f"the reply of {call.step.name} broke off: its server reported a failure")
        if not (call.was_streamed and call.replies and _is_a_providers(call.model)) or call.checks_finish_reason():
            return result
        server = _address(call.model), call.step.name, has_tool_calls(call.replies[0])
        has_reason, known = bool(stop_reasons(call.replies[0])), self._servers.sends_reasons
        with self._servers.lock:
            if has_reason:
                known[server] = True
            elif server not in known and is_compatible_client(call.model):
                if not call.doubted:
                    call.doubted = call.replies
                    raise DoubtfulEnd(f"the reply of {call.step.name} ended with no finish reason")
                known[server] = False
            sends_reasons = known.get(server)
        if sends_reasons and (call.probing or not has_reason):
            raise IncompleteStreamError(
                f"the reply of {call.step.name} broke off: its stream ended with no finish reason"
            )
        if call.probing:
            call.replies = call.doubted
        return result


def _is_a_providers(model: Any) -> bool:
    """A project's own model, or a fake one, may give a finish reason with one reply and none with the next."""
    package = type(model).__module__.partition(".")[0]
    return is_compatible_client(model) or (package.startswith("langchain_") and package != "langchain_core")


def _address(model: Any) -> str:
    if is_openai(model):
        return str(getattr(model.root_async_client, "base_url", model.openai_api_base))
    return f"{type(model).__module__} {[vars(model).get(name) for name in _ADDRESS_FIELDS]}"
