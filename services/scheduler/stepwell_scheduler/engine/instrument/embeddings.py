"""Meters the embeddings of LangChain's integration packages, which share no method that does the work."""

import inspect
from typing import Any

from langchain_core.embeddings import Embeddings

from stepwell_scheduler.calls.call import CURRENT_CALL
from stepwell_scheduler.calls.embedding_call import EmbeddingCall, EmbeddingModel
from stepwell_scheduler.calls.model_call import ModelCall, model_name
from stepwell_scheduler.concurrency.blocking import run_blocking
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import current_config, current_run

_METHODS = ("embed_documents", "embed_query", "aembed_documents", "aembed_query")
_LEFT_ALONE = ("langchain_core", "langchain_classic", "langchain_openai", "langchain_google_genai")
"""The first two have only fakes, and caches around other models. The others' SDKs join the chain by themselves."""


def instrument_embeddings() -> None:
    def init_subclass(kind: type[Embeddings], /, **options: Any) -> None:
        super(Embeddings, kind).__init_subclass__(**options)
        _instrument(kind)

    Embeddings.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment, method-assign]
    _instrument(Embeddings)


def _instrument(kind: type[Any]) -> None:
    package = kind.__module__.partition(".")[0]
    if package.startswith("langchain_") and package not in _LEFT_ALONE:
        for name in _METHODS:
            if inspect.isfunction(vars(kind).get(name)):
                compat.Hook(kind, name).wrap(lambda original: _wrap(package.removeprefix("langchain_"), original))
    for subclass in kind.__subclasses__():
        _instrument(subclass)


def _wrap(provider: str, original: compat.Function) -> compat.Function:
    awaited = inspect.iscoroutinefunction(original)

    def embed(model: Embeddings, *args: Any, **options: Any) -> Any:
        given = next(iter((*args, *(options[name] for name in ("texts", "text") if name in options))), None)
        texts = [given] if isinstance(given, str) else given
        has_texts = isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts)
        if not (has_texts and (active := current_run())) or isinstance(CURRENT_CALL.get(), ModelCall):
            return original(model, *args, **options)

        async def make() -> Any:
            return await original(model, *args, **options) if awaited else original(model, *args, **options)

        named = EmbeddingModel(model, model_name(model, {"model": getattr(model, "model_id", None)}), provider)
        call = EmbeddingCall(active.context, active.call_site(current_config()), named, texts or ())
        work = active.chains.internal.run(call, lambda: call.make(make))
        return work if awaited else run_blocking(work)

    async def aembed(*args: Any, **options: Any) -> Any:
        return await embed(*args, **options)

    return aembed if awaited else embed
