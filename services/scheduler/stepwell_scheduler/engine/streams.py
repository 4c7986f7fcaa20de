"""LangChain's two forms of a streamed reply: message chunks, and protocol events."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables import ensure_config

from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.providers import has_tool_calls
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.watching import ReplyTap


class Chunks:
    """A reply that LangChain streams as message chunks."""

    def __init__(self, original: Callable[..., Any], config: Any) -> None:
        self._original = original
        self._config = config
        self._chunks: list[BaseMessage] = []

    def open(self, model: Any, call: ModelCall, tap: ReplyTap) -> Any:
        self._chunks, config = [], ensure_config(self._config)
        return self._original(
            model, call.input, config | {"callbacks": tap.attach(config["callbacks"])}, **call.options
        )

    def read(self, item: Any) -> tuple[str, bool]:
        self._chunks.append(item)
        return item.text, has_tool_calls(item)

    def reply(self) -> BaseMessage | None:
        # A model that cannot stream gives one whole message.
        pieces = [chunk for chunk in self._chunks if isinstance(chunk, AIMessageChunk)]
        return add_ai_message_chunks(*pieces) if pieces else next(iter(self._chunks), None)

    def items_of(self, reply: BaseMessage) -> Sequence[Any]:
        return [reply]

    def deliver(self, item: Any) -> Any:
        return item


class Events:
    """A reply that LangChain streams as protocol events.

    Each try fills a stream of its own, so that the graph's gets only what the chain lets through.
    """

    def __init__(self, original: Callable[..., Any], run_manager: Any, stream: Any) -> None:
        self._original = original
        self._run_manager = run_manager
        self._graphs = self._own = stream

    def open(self, model: Any, call: ModelCall, tap: ReplyTap) -> Any:
        tap.take_over(self._run_manager)
        self._own = compat.fresh_event_stream(self._graphs)
        return self._original(model, call.input, run_manager=self._run_manager, stream=self._own, **call.options)

    def read(self, item: Any) -> tuple[str, bool]:
        delta = item.get("delta", {})
        # A reader stops at the finish, so the step must end before that.
        waits = item["event"] == "message-finish" or "tool_call" in item.get("content", {}).get("type", "")
        return delta["text"] if delta.get("type") == "text-delta" else "", waits

    def reply(self) -> BaseMessage | None:
        return self._own.output_message  # type: ignore[no-any-return]

    def items_of(self, reply: BaseMessage) -> Sequence[Any]:
        return list(compat.message_to_events(reply))

    def deliver(self, item: Any) -> Any:
        self._graphs.dispatch(item)
        return item
