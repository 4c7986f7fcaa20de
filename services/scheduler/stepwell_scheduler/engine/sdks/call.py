"""A model call that a provider's SDK makes."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from stepwell_scheduler import plain
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.engine.active_run import ActiveRun, current_config
from stepwell_scheduler.engine.interception import is_declared_or_in_graph
from stepwell_scheduler.engine.sdks.endpoints import ModelRequest
from stepwell_scheduler.engine.sdks.formats.format import MISSHAPEN, Choice, Format, Json, dumps, loads, present
from stepwell_scheduler.policies.budgets.receipts import receipt_of

WIRE_KEY = "stepwell_wire"
"""In the first reply's `additional_kwargs`, this holds the provider's whole body as JSON. No trace has it."""

_LABELS = frozenset({"metadata", "labels", "user", "safety_identifier", "prompt_cache_key", "stream_options"})
"""These do not change a reply, and a framework may fill them afresh when a node starts again."""
_MAX_REMEMBERED_BYTES = 8_000_000
_MAX_VECTOR_BYTES = 2**20
"""Embeddings are cheap to ask for again, and large to store, so only so many of a run's are kept for a replay."""


class _Conversations:
    """The messages that one run's requests have held. Each request repeats the last one's, and with the same objects
    the trace need not serialise them again."""

    def __init__(self) -> None:
        self._known: dict[tuple[Format, bytes], list[BaseMessage]] = {}
        self._size = 0
        self.vector_bytes = 0
        """The size of the embeddings that the run has been given."""

    def read(self, format: Format, request: Json) -> tuple[list[BaseMessage], str]:
        """Give the request's messages, and a digest of all that it says in them, some of which they leave out."""
        if self._size > _MAX_REMEMBERED_BYTES:
            self._known, self._size = {}, 0
        known, messages, digest = self._known, [], hashlib.sha256()
        for item in format.items(request):
            digest.update(text := plain.to_json(item))
            if (found := known.get((format, text))) is None:
                try:
                    found = format.messages(item)
                except MISSHAPEN:
                    found = [HumanMessage(text.decode())]
                known[format, text] = found
                self._size += len(text)
            messages += found
        return messages, digest.hexdigest()


_conversations: WeakKeyDictionary[ActiveRun, _Conversations] = WeakKeyDictionary()


class SdkCall(ModelCall):
    """Shows the chain an SDK's request and its reply as LangChain's messages."""

    verbatim = True

    def __init__(self, active: ActiveRun, request: ModelRequest, *, is_signed: bool = False) -> None:
        self._active = active
        self.request = self._given = request
        self.is_signed = is_signed
        """A signature covers the request's body, which therefore cannot be edited."""
        self.format = format = request.format
        self._conversations = _conversations.setdefault(active, _Conversations())
        messages, digest = self._conversations.read(format, request.body)
        options = {name: one for name, one in format.options(request.body).items() if name not in _LABELS}
        options |= {"model": request.endpoint.model_name, "conversation_digest": digest}
        super().__init__(active.context, active.call_site(current_config()), request.endpoint, messages, options)
        self.sent = messages
        """The messages that the request's body holds."""
        self.relayed = request.is_stream
        self.counts = not format.is_embedding
        self.step.provider = format.provider
        self.is_amended = False
        """A guardrail has edited the reply, so the provider's own bytes must not reach the SDK."""

    def describe_model(self) -> Mapping[str, Any]:
        return {"ls_provider": self.request.endpoint.provider, "ls_model_name": self.request.endpoint.model_name}

    def can_intercept(self, tool: str) -> bool:
        return is_declared_or_in_graph(tool, self._active)

    def checks_finish_reason(self) -> bool:
        return True

    def streamed_tool_calls(self) -> Sequence[Mapping[str, Any]]:
        return ()

    def output(self, result: Any) -> Any:
        if self.format.is_embedding:
            return {"vectors": len(self.input)}
        replies = [_with_wire(reply, None) for reply in self.replies[:1]] + self.replies[1:]
        return replies[0] if len(replies) == 1 else replies

    def add_messages(self, given: list[BaseMessage], additions: Sequence[tuple[int, BaseMessage]]) -> bool:
        if self.is_signed:
            return False
        format, body, waiting = self.format, self._given.body, list(additions)
        field = format.conversation[-1]
        items = format.items({field: body.get(field)})
        count, edited = len(self._conversations.read(format, body | {field: []})[0]), []
        for item in items:
            edited.append(format.from_user(item) if isinstance(item, str) else item)
            count += len(self._conversations.read(format, {field: [item]})[0])
            while waiting and waiting[0][0] <= count:
                edited.append(format.from_user(waiting.pop(0)[1].content))
        self.request = self._given._replace(body=body | {field: edited}) if additions else self._given
        self.sent, self.options["conversation_digest"] = self._conversations.read(format, self.request.body)
        self.input = self.sent
        return True

    def take(self, body: Json) -> None:
        """Make the replies of a provider's body. Raises one of MISSHAPEN."""
        format = self.format
        choices, usage = format.choices(body) or [Choice()], format.usage(body)
        replies: list[BaseMessage] = [
            choice.message(
                present(format.metadata(body, index)) | {"model_provider": format.provider}, usage_metadata=usage
            )
            for index, choice in enumerate(choices)
        ]
        self.replies, wire = replies, dumps(format.packed(body))
        if format.is_embedding:
            self._conversations.vector_bytes += len(wire)
            self.is_replayable = self._conversations.vector_bytes <= _MAX_VECTOR_BYTES
        else:
            # LangChain's fields have no place for some of what is billed, such as searches.
            receipt_of(self).read(self, body)
        replies[0].additional_kwargs[WIRE_KEY] = wire

    def amend(self, replies: list[BaseMessage]) -> None:
        body = self._written(loads(self.replies[0].additional_kwargs[WIRE_KEY]), replies)
        self.replies, self.is_amended = [_with_wire(replies[0], dumps(body)), *replies[1:]], True

    def reply_body(self) -> Json:
        """Give the body that the replies stand for. Those that come from a trace have only what it shows."""
        if wire := self.replies[0].additional_kwargs.get(WIRE_KEY):
            body = loads(wire)
        else:
            blank = self.format.blank([reply for reply in self.replies if isinstance(reply, AIMessage)])
            body = self._written(blank, self.replies)
        return self.format.unpacked(body, self.request.body)

    def _written(self, body: Json, replies: Sequence[BaseMessage]) -> Json:
        for index, (old, reply) in enumerate(zip(self.format.choices(body), replies, strict=False)):
            if (new := Choice.of(reply)) != old:
                self.format.write(body, index, old, new)
        return body


def _with_wire(reply: BaseMessage, wire: str | None) -> BaseMessage:
    return reply.model_copy(update={"additional_kwargs": present(reply.additional_kwargs | {WIRE_KEY: wire})})
