"""What a run's watchers see of its messages. LangGraph's own handler for the `messages` mode decides that.

A reply goes out as TOKEN events. A run whose HTTP client asked for the mode also records the rest of what the handler
yields, as `storage/details.py` describes.
"""

import functools
import json
from typing import Any
from uuid import UUID

import structlog
from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tracers import LangChainTracer
from langchain_core.utils.utils import LC_ID_PREFIX

from stepwell_scheduler.calls.call import CURRENT_CALL, SHARED_WORKER
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.providers import has_tool_calls
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.engine import compat
from stepwell_scheduler.storage import details

log = structlog.get_logger()

_IGNORING_TOKENS = (BaseCallbackHandler.on_llm_new_token, AsyncCallbackHandler.on_llm_new_token)


def messages_handler(run: RunContext) -> BaseCallbackHandler:
    """Give the callback handler for a run's graph. It makes `invoke` stream only if the run or its agent asks."""
    handler, forced = _Handler(run), run.agent.settings.models.stream
    if run.records_messages:
        details.note_messages_mode(run.events)
        return handler
    return handler if (run.claim.spec.stream if forced is None else forced) else _Quiet(handler)


class _Handler(compat.StreamMessagesHandler):
    """LangGraph's handler for the `messages` mode. LangChain streams a model call that it reaches."""

    ignore_chain = False

    def __init__(self, run: RunContext) -> None:
        super().__init__(functools.partial(_record_message, run), subgraphs=True, parent_ns=())
        self.ignore_chain = not run.records_messages
        self._shows_subgraphs = run.claim.spec.turn.subgraphs

    def on_chain_start(self, *args: Any, **options: Any) -> None:
        # Not before the graph has started, which drops a handler that it is given unless that shows subgraphs.
        self.subgraphs = self._shows_subgraphs
        super().on_chain_start(*args, **options)


class _Quiet(BaseCallbackHandler):
    """Asks the handler which model calls are visible, and makes none of them stream."""

    run_inline = ignore_chain = ignore_llm = ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self, handler: _Handler) -> None:
        self.handler = handler

    def on_chat_model_start(self, *args: Any, **options: Any) -> None:
        self.handler.on_chat_model_start(*args, **options)


def _record_message(run: RunContext, part: tuple[tuple[str, ...], str, Any]) -> None:
    """Record a node's message, a pushed one, or a piece of a model call inside another, which no guardrail sees."""
    outer = CURRENT_CALL.get()
    guarded = isinstance(outer, ModelCall) and (outer.withheld or outer.withholds_calls)
    if run.records_messages and not (guarded or run.stop.is_sealed or SHARED_WORKER.get()):
        namespace, _, (message, metadata) = part
        details.note_message(run.events, namespace, message, metadata)


class ReplyTap(BaseCallbackHandler):
    """Takes one try of a model call over from the handler, so that guardrails come first, and a retry retracts it."""

    run_inline = True

    def __init__(self, call: ModelCall, earlier: "ReplyTap | None" = None) -> None:
        self._call = call
        self._step = call.step
        self._handler: _Handler | None = earlier._handler if earlier else None
        self._source: tuple[tuple[str, ...], dict[str, Any]] | None = earlier._source if earlier else None
        """The call's namespace and metadata, if it is visible."""
        self._writer: details.ReplyWriter | None = None
        self._held: list[Any] = []
        self._records_messages = call.run.records_messages
        self._streams = call.run.claim.spec.stream or call.run.agent.settings.models.stream

    def attach(self, callbacks: Any) -> BaseCallbackManager:
        """Give a copy of a call's callbacks, with this one last."""
        if isinstance(callbacks, BaseCallbackManager):
            manager = callbacks.copy()
        else:
            manager = BaseCallbackManager(list(callbacks or ()), list(callbacks or ()))
        self._handler = _handler_among(manager.handlers)
        if self._call.run.agent.settings.models.stream is False:
            manager.handlers = [_Quiet(one) if isinstance(one, _Handler) else one for one in manager.handlers]
        own = getattr(self._call.model, "callbacks", None) or ()
        handlers = (*manager.handlers, *getattr(own, "handlers", own))
        self._call.joins_text = not (self._call.relayed or any(map(_reads_tokens, handlers)))
        manager.add_handler(self, inherit=False)
        return manager

    def take_over(self, run_manager: Any) -> None:
        """Attach to a call that LangChain has started already, once for all its tries."""
        self._handler = _handler_among(run_manager.handlers)
        run_manager.handlers = [*(one for one in run_manager.handlers if not isinstance(one, ReplyTap)), self]
        if self._source is None:
            self.on_chat_model_start(run_id=run_manager.run_id)

    def on_chat_model_start(self, *_: Any, run_id: UUID, **__: Any) -> None:
        source = self._handler.metadata.pop(run_id, None) if self._handler else None
        self._source = None if self._call.detached else source

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        call, run = self._call, self._call.run
        # A try that timed out can still be streaming on its thread. A replay is shown whole, if at all.
        if call.step is not self._step or self._step.HasField("duration"):
            return
        message = chunk.message if isinstance(chunk, ChatGenerationChunk) else None
        text = str(token if message is None else message.text)
        if not call.relayed:
            call.streamed += len(text)
        call.was_streamed = True
        call.call_pieces += getattr(message, "tool_call_chunks", ())
        if message is None or self._source is None or call.withheld or call.probing:
            return
        if self._records_messages:
            if message.id is None:
                # Under `stream_events`, the provider's chunks come before LangChain has named the reply.
                message = message.model_copy(update={"id": f"{LC_ID_PREFIX}-{run_id}"})
            if self._held or (call.withholds_calls and has_tool_calls(message)):
                self._held.append(message)
                message = AIMessageChunk(content=text, id=message.id)
            if text or not self._held:
                self._write(message).chunk(message, text)
        if text and self._streams:
            run.events.token(self._step, text, first=call.streamed <= len(text))
            call.shown = True

    def show_rest(self) -> None:
        """Once the chain has passed the reply: all of it if none was streamed, or else the held tool calls."""
        call, run = self._call, self._call.run
        if self._source is None or not call.replies:
            return
        reply = call.replies[0]
        if not call.shown:
            # A reply from LangChain's cache has the id under which it was shown before.
            if run.records_messages and self._handler and reply.id not in self._handler.seen:
                self._write(reply).chunk(reply, "")
            if text := reply.text:
                run.events.token(self._step, text, first=True)
        elif call.step.replayed and self._handler:
            self._handler.seen.add(reply.id or "")
        elif self._held:
            self._write(reply).chunk(last_chunk(reply, "", AIMessageChunk(content="") + self._held), "")

    def _write(self, message: BaseMessage) -> details.ReplyWriter:
        assert self._handler and self._source
        self._writer = self._writer or details.ReplyWriter(self._call.run.events, self._step.id, *self._source)
        self._handler.seen.add(message.id or "")
        self._call.shown = True
        return self._writer


def shorten_dispatch(original: compat.Function) -> compat.Function:
    """Wrap LangChain's async dispatch of a token, which costs as much as the tap, to pass it by if that is alone."""

    async def on_llm_new_token(manager: Any, token: Any, **options: Any) -> None:
        match manager.handlers:
            # The tap has taken the call over from the handler.
            case [_Handler(), ReplyTap() as tap]:
                try:
                    tap.on_llm_new_token(token, run_id=manager.run_id, chunk=options.get("chunk"))
                except Exception as error:
                    log.warning("a piece of a reply could not be shown", error=repr(error))
            case _:
                await original(manager, token, **options)

    return on_llm_new_token


def _handler_among(handlers: list[BaseCallbackHandler]) -> _Handler | None:
    found = (one.handler if isinstance(one, _Quiet) else one for one in handlers)
    return next((one for one in found if isinstance(one, _Handler)), None)


def _reads_tokens(handler: BaseCallbackHandler) -> bool:
    """Say whether a handler of the graph's own could count a reply's pieces, or act on one."""
    if isinstance(handler, _Handler | LangChainTracer) or handler.ignore_llm:
        return False
    return getattr(handler.on_llm_new_token, "__func__", None) not in _IGNORING_TOKENS


def last_chunk(reply: Any, content: Any, ending: Any) -> AIMessageChunk:
    """Give one chunk in place of those that were held back, with the calls as the guardrails have left them.

    `ending` is the message whose metadata and usage it takes.
    """
    calls = [
        tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
        for index, call in enumerate(getattr(reply, "tool_calls", ()))
    ]
    return AIMessageChunk(
        content=content,
        id=reply.id,
        tool_call_chunks=calls,
        response_metadata=ending.response_metadata,
        usage_metadata=getattr(ending, "usage_metadata", None),
        chunk_position="last",
    )
