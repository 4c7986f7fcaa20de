"""A call to a chat model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolCallChunk

from stepwell.v1.trace_pb2 import STEP_KIND_MODEL
from stepwell_scheduler.calls.call import Call, CallSite
from stepwell_scheduler.context.run_context import RunContext


class ModelCall(Call, ABC):
    """One request to a chat model, through all its tries. The engine's subclass knows the model's insides.

    A link may replace `model`, `input` and `options` on the way in, and `replies` on the way out.
    """

    kind = STEP_KIND_MODEL
    verbatim = False
    """The request goes out as the graph has written it. A link that would change its input, its options or its model
    must let such a call pass."""
    joins_text = False
    """Only watchers get the reply's pieces, so adjacent ones may be joined before the model reads them."""

    def __init__(
        self, run: RunContext, site: CallSite, model: Any, messages: list[BaseMessage], options: dict[str, Any]
    ) -> None:
        super().__init__(run, site, model_name(model, options), messages)
        self.model = model
        self.options = options
        """What the graph bound to the model or passed to it, such as `tools` and `max_tokens`."""
        self.priority = run.agent.settings.model_priority
        self.needs_usage = False
        """The provider must be asked for exact counts of tokens, even if the model would not ask for them."""
        self.withheld = False
        """Neither watchers nor the graph get any of the reply until the whole chain has passed it."""
        self.withholds_calls = False
        """The same, for the reply's tool calls alone."""
        self.shown = False
        """Watchers have had part of this try's reply."""
        self.relayed = False
        """The graph reads the reply as a stream."""
        self.delivered = False
        """The graph has read part of this reply, so it is too late for another."""
        self.streamed = 0
        """How many characters the provider has sent so far."""
        self.replies: list[BaseMessage] = []
        """One for each choice."""
        self.was_streamed = False
        self.call_pieces: list[ToolCallChunk] = []
        """The pieces of this try's tool calls, as the provider streamed them."""
        self.doubted: list[BaseMessage] = []
        """The replies of an earlier try that ended with no finish reason."""
        self.probing = False
        """The graph has read the doubted reply, and this try, which nobody sees, only tells whether that was whole."""
        self.is_replayable = True
        """Its replies hold all that the graph gets, so they can be stored and given again."""
        self.request_sent: Any = None
        """The last HTTP request that a LangChain model has made for it, whose credentials an error may quote."""
        self.counted: tuple[Any, float] = None, 0
        """An input, and its tokens."""

    @abstractmethod
    def describe_model(self) -> Mapping[str, Any]:
        """Give what LangChain tells a tracer of the model, such as `ls_provider`."""

    @abstractmethod
    def checks_finish_reason(self) -> bool:
        """Say whether the model decides for itself what a stream that ends with no finish reason means."""

    @abstractmethod
    def streamed_tool_calls(self) -> Sequence[Mapping[str, Any]]:
        """Give this try's tool calls, with their arguments as the text that the provider sent."""

    def can_intercept(self, tool: str) -> bool:
        """Say whether the call of a tool that the reply asks for would pass the tool chain."""
        return False

    def add_messages(self, given: list[BaseMessage], additions: Sequence[tuple[int, BaseMessage]]) -> bool:
        """Ask with the input that the graph has given, and a user's message before each of these indexes of it.

        Say whether the request can take them.
        """
        self.input = list(given)
        for index, message in reversed(additions):
            self.input.insert(index, message)
        return True

    def amend(self, replies: list[BaseMessage]) -> None:
        """Put edited replies in the place of the provider's."""
        self.replies = replies

    def start_over(self) -> None:
        if self.shown and not self.probing:
            self.run.events.reset(self.site.namespace, [self.step.id])
            self.shown = False
        super().start_over()
        self.counted, self.was_streamed, self.call_pieces = (None, 0), False, []
        self.step.name, self.streamed, self.replies = model_name(self.model, self.options), 0, []

    def output(self, result: Any) -> Any:
        return self.replies[0] if len(self.replies) == 1 else self.replies


def model_name(model: Any, options: dict[str, Any]) -> str:
    # One at a time, since pydantic is slow to say that an attribute is missing.
    if isinstance(name := options.get("model"), str) or isinstance(name := getattr(model, "model_name", None), str):
        return name
    return name if isinstance(name := getattr(model, "model", None), str) else type(model).__name__
