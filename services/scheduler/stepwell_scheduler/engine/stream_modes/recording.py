"""Sets up what records a run's modes. A run that asks for none of them gets no handler and no link."""

from collections.abc import AsyncIterator, Iterator
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler

from stepwell_scheduler.calls.chain import Chain, Chains
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.stream_modes.events import EventsRecorder
from stepwell_scheduler.engine.stream_modes.parts import PartWriter
from stepwell_scheduler.engine.stream_modes.tools import ToolsRecorder


class _Streaming(BaseCallbackHandler, compat.StreamingHandler[Any]):
    """Makes models and runnables stream, as LangGraph's own handlers for `tools` and `events` do."""

    run_inline = ignore_chain = ignore_llm = ignore_chat_model = True
    ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self, events: EventsRecorder | None) -> None:
        self._events = events

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        return self._events.tap_aiter(run_id, output) if self._events else output

    def tap_output_iter(self, run_id: UUID, output: Iterator[Any]) -> Iterator[Any]:
        return self._events.tap_iter(run_id, output) if self._events else output


def watch_calls(parts: PartWriter, chains: Chains) -> tuple[list[BaseCallbackHandler], Chains]:
    """Give the graph's further callback handlers, and the agent's chains with their links outside every policy."""
    modes = parts.run.claim.spec.turn.modes
    tools = ToolsRecorder(parts) if "tools" in modes else None
    events = EventsRecorder(parts) if "events" in modes else None
    handlers: list[BaseCallbackHandler] = [one for one in (events, tools) if one]
    if tools:
        chains = chains._replace(tool=Chain([tools.around_tool, *chains.tool.links]))
    if events:
        tool, model = Chain([events.around_tool, *chains.tool.links]), Chain([events.around_model, *chains.model.links])
        chains = chains._replace(tool=tool, model=model)
    if handlers and parts.run.agent.settings.models.stream is not False:
        handlers.append(_Streaming(events))
    return handlers, chains
