"""Records the `events` mode, which is what `astream_events` yields.

LangChain calls back from inside a model's or a tool's chain, before any guardrail has seen what came back. The end of
such a call is therefore recorded once the chain has returned.
"""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, GenerationChunk, LLMResult
from langgraph.constants import TAG_HIDDEN, TAG_NOSTREAM

from stepwell_scheduler.calls.call import CURRENT_CALL, Call
from stepwell_scheduler.calls.chain import Detached, Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.providers import has_tool_calls
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.engine.active_run import current_config
from stepwell_scheduler.engine.stream_modes import tools
from stepwell_scheduler.engine.stream_modes.parts import PartWriter
from stepwell_scheduler.engine.watching import last_chunk
from stepwell_scheduler.storage.outlines import Outline, as_error


@dataclass(slots=True)
class _Span:
    """One of LangChain's runs, from its start to its end."""

    id: UUID
    kind: str
    input: Any
    is_hidden: bool
    is_public: bool
    """It is a model whose reply is meant for the run's watchers."""
    call: Call | None
    """The call whose chain ends it."""
    step_id: str = ""
    """Which try of that call it is."""
    is_tapped: bool = False
    holds_calls: bool = False
    """Pieces of its tool calls have been held back."""


class EventsRecorder(BaseCallbackHandler):
    """Records one run's callbacks. Only a span's start has its name, tags, metadata and parents. Thread-safe."""

    run_inline = True

    def __init__(self, parts: PartWriter) -> None:
        self._parts = parts
        self._spans: dict[UUID, _Span] = {}
        self._lineages: dict[UUID | None, list[str]] = {None: []}
        """For each span, the `parent_ids` of its children, which may start after it has ended."""
        self._calls: dict[Call, _Span | None] = {}

    async def around_model(self, call: ModelCall, next: Next) -> Any:
        with self._ending(call):
            result = await next()
            if call.replies and not call.ran:
                self._start_unseen(call, "chat_model", type(call.model).__name__, {"messages": [call.input]})
            if call.replies and (span := self._calls[call]):
                if (whole := call.withheld or not call.ran) or span.holds_calls:
                    reply = call.replies[0]
                    self._stream_reply(span, last_chunk(reply, reply.content if whole else "", reply))
                if span.call:
                    self._end(span, "end", output=call.replies[0])
            return result

    async def around_tool(self, call: ToolCall, next: Next) -> Any:
        def start() -> None:
            self._start_unseen(call, "tool", call.tool.name, tools.unseen_arguments(self._parts, call) or {})

        with self._ending(call):
            if tools.starts_early(self._parts, call):
                start()
            result = await next()
            if tools.starts_late(call):
                start()
            self._end(self._calls[call], "end", output=result)
            return result

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_type: str | None = None, **run: Any) -> None:
        match inputs:
            # LangChain starts a runnable with this while its input is still a stream.
            case {"input": str("")} if len(inputs) == 1:
                self._start(run_type or "chain", serialized, {}, run)
            case _:
                self._start(run_type or "chain", serialized, {"input": inputs}, run)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, inputs: Any = None, **_: Any) -> None:
        if span := self._spans.get(run_id):
            span.input = next((one for one in (inputs, span.input) if one is not None), {})
            self._end(span, "end", output=outputs)

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **run: Any) -> None:
        call = CURRENT_CALL.get()
        if not isinstance(call, ModelCall) or call not in self._calls:
            call = None
        elif call.probing:
            return
        elif (earlier := self._calls[call]) and earlier.id in self._spans:
            if earlier.step_id == call.step.id:
                call = None  # A model that calls another.
            else:
                self._end(earlier, "error", error={"error": "Retried", "message": "the model is asked again"})
        self._start("chat_model", serialized, {"input": {"messages": messages}}, run, call)

    def on_llm_start(self, serialized: Any, prompts: list[str], **run: Any) -> None:
        self._start("llm", serialized, {"input": {"prompts": prompts}}, run)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if (span := self._spans.get(run_id)) is None or span.is_tapped:
            return
        if span.kind == "llm":
            self._write(span, "stream", {"chunk": chunk or GenerationChunk(text=str(token))})
            return
        message = chunk.message if isinstance(chunk, ChatGenerationChunk) else AIMessageChunk(content=token)
        if isinstance(call := CURRENT_CALL.get(), ModelCall):
            if self._calls.get(call, span) is None:
                self._calls[call] = span  # Under `stream_events`, LangChain starts and ends it outside the chain.
            span.holds_calls |= call.withholds_calls and has_tool_calls(message)
            if call.withheld or call.probing or (span.holds_calls and not message.text):
                return
            if span.holds_calls:
                message = AIMessageChunk(content=message.text, id=message.id)
        self._stream_reply(span, message, call if isinstance(call, ModelCall) else None)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if (span := self._spans.get(run_id)) is None or span.call:
            return
        if span.kind == "llm":
            fields = {"text", "generation_info", "type"}
            texts = [[one.model_dump(include=fields) for one in choices] for choices in response.generations]
            self._end(span, "end", output={"generations": texts, "llm_output": response.llm_output})
        else:
            replies = (one.message for some in response.generations for one in some if isinstance(one, ChatGeneration))
            self._end(span, "end", output=next(replies, {}))

    def on_tool_start(self, serialized: Any, input_str: str, *, inputs: Any = None, **run: Any) -> None:
        if (call := CURRENT_CALL.get()) not in self._calls or not isinstance(call, ToolCall):
            return
        if first := self._calls[call]:
            self._lineages[run["run_id"]] = self._lineages[first.id]
        else:
            self._start("tool", serialized, {"input": inputs or {}}, run, call)

    def on_retriever_start(self, serialized: Any, query: str, **run: Any) -> None:
        self._start("retriever", serialized, {"input": {"query": query}}, run)

    def on_retriever_end(self, documents: Sequence[Any], *, run_id: UUID, **_: Any) -> None:
        self._end(self._spans.get(run_id), "end", output=documents)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, inputs: Any = None, **_: Any) -> None:
        if span := self._spans.get(run_id):
            span.input = span.input if inputs is None else inputs
            self._end(span, "error", error=as_error(error))

    on_llm_error = on_retriever_error = on_chain_error

    def on_custom_event(self, name: str, data: Any, *, run_id: UUID, **run: Any) -> None:
        def make(outline: Outline) -> dict[str, Any]:
            about = self._about(name, run, self._lineages.get(run_id, [])[:-1])
            return {"event": "on_custom_event", "run_id": run_id, "data": outline.of(data, ("data",))} | about

        if self._parts.is_open() and TAG_HIDDEN not in (run.get("tags") or ()):
            self._parts.write("events", (), make, public=True)

    async def tap_aiter(self, run_id: UUID, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        span = self._tap(run_id)
        async for chunk in output:
            if span and span.id in self._spans:
                self._write(span, "stream", {"chunk": chunk})
            yield chunk

    def tap_iter(self, run_id: UUID, output: Iterator[Any]) -> Iterator[Any]:
        span = self._tap(run_id)
        for chunk in output:
            if span and span.id in self._spans:
                self._write(span, "stream", {"chunk": chunk})
            yield chunk

    def _tap(self, run_id: UUID) -> _Span | None:
        """Several runnables may tap one span's output. The first speaks for all."""
        if (span := self._spans.get(run_id)) is None or span.is_tapped or span.call:
            return None
        span.is_tapped = True
        return span

    @contextlib.contextmanager
    def _ending(self, call: Call) -> Iterator[None]:
        self._calls[call] = None
        try:
            yield
        except Detached:
            raise
        except BaseException as error:
            asked = {"tool_call_id": call.model_call_id} if isinstance(call, ToolCall) else {}
            self._end(self._calls[call], "error", error=as_error(error), **asked)
            raise
        finally:
            del self._calls[call]

    def _start(
        self, kind: str, serialized: Any, data: dict[str, Any], run: dict[str, Any], call: Call | None = None
    ) -> None:
        id, tags, parents = run["run_id"], run.get("tags") or (), self._lineages.get(run.get("parent_run_id"), [])
        self._lineages[id] = [*parents, str(id)]
        if not self._parts.is_open(call):
            return
        is_public = kind == "chat_model" and TAG_NOSTREAM not in tags
        self._spans[id] = span = _Span(id, kind, data.get("input"), TAG_HIDDEN in tags, is_public, call)
        if call:
            self._calls[call], span.step_id = span, call.step.id
        self._write(span, "start", data, self._about(run.get("name") or _name_in(serialized or {}), run, parents))

    def _start_unseen(self, call: Call, kind: str, name: str, input: Any) -> None:
        """Start the span of a call that LangChain has not, as a child of the runnable that makes it."""
        if self._calls[call] is None:
            config = current_config()
            parent = getattr(config.get("callbacks"), "parent_run_id", None)
            run = {"run_id": uuid4(), "parent_run_id": parent, "name": name, "metadata": config.get("metadata")}
            self._start(kind, None, {"input": input}, run, call)
            if span := self._calls[call]:
                span.is_public = False  # Its own tags are not known.

    def _about(self, name: str, run: dict[str, Any], parents: list[str]) -> dict[str, Any]:
        metadata = self._parts.metadata(run.get("metadata"))
        return {"name": name, "tags": run.get("tags") or [], "metadata": metadata, "parent_ids": parents}

    def _stream_reply(self, span: _Span, chunk: BaseMessage, call: Call | None = None) -> None:
        fields = {name: one for name, one in chunk.model_dump(warnings=False).items() if one or name == "content"}
        if not span.is_hidden and self._parts.is_open(call or span.call):
            data = {"event": "on_chat_model_stream", "run_id": span.id, "data": {"chunk": fields}}
            self._parts.write("events", (), lambda _: data, public=span.is_public)

    def _end(self, span: _Span | None, phase: str, **data: Any) -> None:
        if span and self._spans.pop(span.id, None):
            is_root = len(self._lineages[span.id]) == 1
            self._write(span, phase, data if is_root and phase == "end" else data | {"input": span.input})

    def _write(self, span: _Span, phase: str, data: dict[str, Any], about: dict[str, Any] | None = None) -> None:
        def make(outline: Outline) -> dict[str, Any]:
            # An error stays in the log, where a view can take its text out.
            values = {name: one if name == "error" else outline.of(one, ("data", name)) for name, one in data.items()}
            return {"event": f"on_{span.kind}_{phase}", "run_id": span.id, "data": values} | (about or {})

        if not span.is_hidden and self._parts.is_open(span.call):
            self._parts.write("events", (), make)


def _name_in(serialized: dict[str, Any]) -> str:
    return str(serialized.get("name") or serialized.get("id", ["Unnamed"])[-1])
