"""A call to an embedding model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.embeddings import Embeddings
from langchain_core.messages import HumanMessage

from stepwell_scheduler.calls.call import CallSite
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.context.run_context import RunContext


class EmbeddingModel(NamedTuple):
    """An embedding model, with the names by which it is priced and counted."""

    embeddings: Embeddings
    name: str
    provider: str


class EmbeddingCall(ModelCall):
    """A request to embed texts, which passes the internal chain as a model call with a message for each, and no reply.

    LangChain's embeddings report no usage, so its tokens are always an estimate.
    """

    verbatim = True

    def __init__(self, run: RunContext, site: CallSite, model: EmbeddingModel, texts: Sequence[str]) -> None:
        # The cap keeps a budget from setting a chat reply's allowance aside.
        options = {"model": model.name, "max_tokens": 1}
        super().__init__(run, site, model.embeddings, [HumanMessage(text) for text in texts], options)
        self.counts = False
        self.step.provider = self._provider = model.provider

    def describe_model(self) -> Mapping[str, Any]:
        return {"ls_provider": self._provider or None}

    def checks_finish_reason(self) -> bool:
        return True

    def streamed_tool_calls(self) -> Sequence[Mapping[str, Any]]:
        return ()

    def output(self, result: Any) -> Any:
        return {"vectors": len(self.input)}
