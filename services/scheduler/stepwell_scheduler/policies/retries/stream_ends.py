"""The link that fails a streamed reply which ends with no finish reason, if its server is one that sends them.

LangChain checks this only at the providers' own addresses, since some compatible servers never send a reason. So each
server's habit is learnt. While it is unknown, a reply with no reason is asked for once more to find out.
"""

from typing import Any

from langchain_core.exceptions import IncompleteStreamError

from stepwell_scheduler.calls.call import ModelCall, Next
from stepwell_scheduler.engine import providers
from stepwell_scheduler.engine.watching import has_tool_calls

_MAX_SERVERS = 10_000
_sends_reasons: dict[tuple[str, str, bool], bool] = {}
"""By address, model, and whether the reply calls tools."""


class DoubtfulEnd(IncompleteStreamError):
    """The next try is the check, so it does not count as a retry."""


async def check_stream_end(call: ModelCall, next: Next) -> Any:
    result = await next()
    if not (call.was_streamed and call.replies) or (address := providers.unchecked_address(call.model)) is None:
        return result
    if len(_sends_reasons) > _MAX_SERVERS:
        _sends_reasons.clear()
    server = address, call.step.name, has_tool_calls(call.replies[0])
    has_reason = bool(providers.stop_reasons(call.replies[0]))
    if has_reason:
        _sends_reasons[server] = True
    elif server not in _sends_reasons and providers.is_compatible_client(call.model):
        if not call.doubted:
            call.doubted = call.replies
            raise DoubtfulEnd(f"the reply of {call.step.name} ended with no finish reason")
        _sends_reasons[server] = False
    if _sends_reasons.get(server) and (call.probing or not has_reason):
        raise IncompleteStreamError(f"the reply of {call.step.name} broke off: its stream ended with no finish reason")
    if call.probing:
        call.replies = call.doubted
    return result
