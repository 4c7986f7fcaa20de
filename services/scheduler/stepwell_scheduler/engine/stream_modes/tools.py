"""Records the `tools` mode: each tool call's start, the output that it streams, and its end."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphDrained, GraphInterrupt

from stepwell_scheduler.calls.call import CURRENT_CALL
from stepwell_scheduler.calls.chain import Detached, Next
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import current_config
from stepwell_scheduler.engine.stream_modes.parts import PartWriter
from stepwell_scheduler.storage.outlines import Outline, as_error

_OF_THE_GRAPH = ("input", "output", "delta")


@dataclass(slots=True)
class _Shown:
    """What the stream knows of one call."""

    id: str
    namespace: Sequence[str]
    is_visible: bool | None = None
    """It is None until the call has started."""


class ToolsRecorder(BaseCallbackHandler):
    """Takes a call's start from LangChain, and its end from the tool chain, so that guardrails come before both.

    However often Stepwell tries the tool, the call starts once and ends once.
    """

    run_inline = ignore_chain = ignore_llm = ignore_chat_model = ignore_retriever = ignore_custom_event = True

    def __init__(self, parts: PartWriter) -> None:
        self._parts = parts
        self._calls: dict[ToolCall, _Shown] = {}

    async def around_tool(self, call: ToolCall, next: Next) -> Any:
        config = current_config()
        metadata, tags = config.get("metadata", {}), [*config.get("tags", ()), *(call.tool.tags or ())]
        namespace = compat.graph_namespace(metadata) if metadata.get("langgraph_checkpoint_ns") else ()
        self._calls[call] = shown = _Shown(call.model_call_id or str(uuid.uuid4()), namespace)
        writing = compat.TOOL_OUTPUT_WRITER.set(lambda one: self._write(call, shown, "tool-output-delta", delta=one))
        if starts_early(self._parts, call):
            self._start(call, tags, unseen_arguments(self._parts, call))
        try:
            result = await next()
        except (GraphInterrupt, GraphDrained, Detached):
            raise
        except Exception as error:
            self._end(call, tags, "tool-error", message=as_error(error)["message"])
            raise
        else:
            self._end(call, tags, "tool-finished", output=result)
            return result
        finally:
            del self._calls[call]
            compat.TOOL_OUTPUT_WRITER.reset(writing)

    def on_tool_start(self, *_: Any, tags: list[str] | None = None, inputs: Any = None, **__: Any) -> None:
        if isinstance(call := CURRENT_CALL.get(), ToolCall):
            self._start(call, tags or (), inputs)

    def _start(self, call: ToolCall, tags: Sequence[str], input: Any) -> None:
        if (shown := self._calls.get(call)) and shown.is_visible is None:
            shown.is_visible = TAG_NOSTREAM not in tags and self._parts.shows(shown.namespace)
            given = {} if input is None else {"input": input}
            self._write(call, shown, "tool-started", tool_name=call.tool.name, **given)

    def _end(self, call: ToolCall, tags: Sequence[str], event: str, **fields: Any) -> None:
        if starts_late(call):
            self._start(call, tags, unseen_arguments(self._parts, call))
        self._write(call, self._calls[call], event, **fields)

    def _write(self, call: ToolCall, shown: _Shown, event: str, **fields: Any) -> None:
        def make(outline: Outline) -> dict[str, Any]:
            values = {name: outline.of(one, (name,)) for name, one in fields.items() if name in _OF_THE_GRAPH}
            return {"event": event, "tool_call_id": shown.id} | fields | values

        if shown.is_visible and self._parts.is_open(None if "delta" in fields else call):
            by_model, task = call.model_call_id is not None, call.site.durable_task_id
            self._parts.write("tools", shown.namespace, make, by_model=by_model, task=task)


def starts_early(parts: PartWriter, call: ToolCall) -> bool:
    """A hosted tool runs in the gateway, so LangChain never reports its start."""
    return call.hosted and not parts.guards_arguments(call)


def starts_late(call: ToolCall) -> bool:
    """Say whether to show a call that has ended, even if the journal or a policy has answered in the tool's place."""
    return call.hosted or call.model_call_id is not None


def unseen_arguments(parts: PartWriter, call: ToolCall) -> dict[str, Any] | None:
    """Give the arguments of a call that LangChain has not started, unless a guardrail may have yet to see them."""
    if not isinstance(call.input, dict) or (call.model_call_id is None and parts.guards_arguments(call)):
        return None
    return compat.visible_arguments(call.tool, call.input)
