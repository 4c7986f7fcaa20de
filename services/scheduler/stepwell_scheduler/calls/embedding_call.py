"""A call to an embedding model."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, HumanMessage, UsageMetadata

from stepwell_scheduler.calls.call import CURRENT_CALL, CallSite
from stepwell_scheduler.calls.credentials import Credentials
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.context.run_context import RunContext


class EmbeddingModel(NamedTuple):
    """An embedding model, with the names by which it is priced and counted."""

    embeddings: Embeddings
    name: str
    provider: str


class EmbeddingCall(ModelCall):
    """A request to embed texts, which passes the internal chain as a model call with a message for each, and no reply.

    LangChain's embeddings report no usage, so its tokens are an estimate unless a provider's SDK is seen to get some.
    """

    verbatim = True

    def __init__(self, run: RunContext, site: CallSite, model: EmbeddingModel, texts: Sequence[str]) -> None:
        # The cap keeps a budget from setting a chat reply's allowance aside.
        options = {"model": model.name, "max_tokens": 1}
        super().__init__(run, site, model.embeddings, [HumanMessage(text) for text in texts], options)
        self.counts = self.is_replayable = False
        self.step.provider = self._provider = model.provider
        self._reported = 0

    async def make(self, embed: Callable[[], Awaitable[Any]]) -> Any:
        """End the chain. Whatever the model does meanwhile is part of this call, and is not counted again."""
        self.ran, inside = True, CURRENT_CALL.set(self)
        try:
            return await embed()
        except Exception as error:
            Credentials(self.request_sent, self.model).remove_from(error)
            raise
        finally:
            CURRENT_CALL.reset(inside)

    def add_reported(self, tokens: int) -> None:
        """Count one of the requests that the model has made for these texts."""
        self._reported += tokens
        usage = UsageMetadata(input_tokens=self._reported, output_tokens=0, total_tokens=self._reported)
        self.replies = [AIMessage("", usage_metadata=usage, response_metadata={"model_provider": self._provider})]

    def describe_model(self) -> Mapping[str, Any]:
        return {"ls_provider": self._provider or None}

    def checks_finish_reason(self) -> bool:
        return True

    def streamed_tool_calls(self) -> Sequence[Mapping[str, Any]]:
        return ()

    def output(self, result: Any) -> Any:
        return {"vectors": len(self.input)}
