"""The model that `store.index` names, and which texts of an item it embeds."""

import asyncio
import inspect
import math
import struct
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain.embeddings import init_embeddings
from langchain_core.embeddings import Embeddings
from langgraph.store.base import ensure_embeddings, get_text_at_path

from stepwell._config import Settings
from stepwell._wire.ids import digest
from stepwell.errors import ConfigError, InputTooLarge, InvalidArgument
from stepwell.v1.store_pb2 import VectorIndex
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.embedding_call import EmbeddingModel
from stepwell_scheduler.calls.model_call import model_name
from stepwell_scheduler.concurrency.blocking import blocks_a_loop, is_blocking
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.imports import import_object
from stepwell_scheduler.policies.policy import Services

Meter = Callable[[EmbeddingModel, Sequence[str], Next], Awaitable[Any]]
"""Makes one call of a model, and charges it to whoever it is for."""

_OWNER = "store.index.embed"
_MAX_TEXTS_AN_ITEM = 256
_TEXTS_A_CALL = 96
_TIMEOUT_SECONDS = 100


class StoreIndex:
    """Turns items and queries into vectors of length 1, for any thread or loop."""

    def __init__(self, settings: Settings, bridge: Bridge) -> None:
        assert settings.store.index
        index, self._bridge = settings.store.index, bridge
        self._model, self._is_sync = load_embedding_model(settings)
        self._fields = ["$"] if index.fields is None else index.fields
        # One model has one hash, however the path to it is written.
        model = index.embed.removeprefix("./"), self._model.name, index.dims, index.version
        self.spec = VectorIndex(id=_hash(*model, *self._fields), model=_hash(*model), dims=index.dims)

    def texts_of(self, value: dict[str, Any], fields: Sequence[str] | None) -> list[str]:
        paths = self._fields if fields is None else fields
        # Providers refuse an empty text.
        texts = list(dict.fromkeys(text for path in paths for text in get_text_at_path(value, path) if text.strip()))
        if len(texts) > _MAX_TEXTS_AN_ITEM:
            raise InputTooLarge(
                f"index: the item has {len(texts):,} texts to embed, and the limit is {_MAX_TEXTS_AN_ITEM}; "
                "name fewer fields, or store it as several items"
            )
        return texts

    async def embed_items(self, texts: Sequence[Sequence[str]], meter: Meter) -> list[list[bytes]]:
        """Give the vectors of each item's texts."""
        distinct, vectors = list(dict.fromkeys(text for some in texts for text in some)), list[bytes]()
        for start in range(0, len(distinct), _TEXTS_A_CALL):
            vectors += await self._embed(distinct[start : start + _TEXTS_A_CALL], meter, is_query=False)
        by_text = dict(zip(distinct, vectors, strict=True))
        return [[by_text[text] for text in some] for some in texts]

    async def embed_query(self, query: str, meter: Meter) -> bytes:
        return (await self._embed([query], meter, is_query=True))[0]

    async def _embed(self, texts: list[str], meter: Meter, *, is_query: bool) -> list[bytes]:
        given = await meter(self._model, texts, lambda: self._call(texts, is_query=is_query))
        try:
            if len(given) != len(texts):
                raise InvalidArgument(f"{_OWNER} gave {len(given)} vectors for {len(texts)} texts; give one for each")
            return [self._packed(vector) for vector in given]
        except (TypeError, OverflowError):
            raise InvalidArgument(f"{_OWNER} must give a list of numbers for each text") from None

    async def _call(self, texts: list[str], *, is_query: bool) -> Any:
        """The model is a user's code, so it never runs on the service loop."""
        model, bridge = self._model.embeddings, self._bridge
        if is_blocking() and self._is_sync:
            return [model.embed_query(texts[0])] if is_query else model.embed_documents(texts)

        async def call() -> Any:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return [await model.aembed_query(texts[0])] if is_query else await model.aembed_documents(texts)

        if blocks_a_loop():
            return bridge.in_thread(asyncio.run, call()).result()
        if is_blocking():
            return asyncio.run_coroutine_threadsafe(call(), bridge.graph_loop).result()
        return await (bridge.in_graphs(call()) if asyncio.get_running_loop() is bridge.service_loop else call())

    def _packed(self, vector: Sequence[float]) -> bytes:
        if len(vector) != self.spec.dims:
            raise InvalidArgument(
                f"store.index.dims is {self.spec.dims}, but {self._model.name} gave an embedding of {len(vector)} "
                "numbers; correct dims, or the model"
            )
        if not math.isfinite(length := math.hypot(*vector) or 1.0):
            raise InvalidArgument(f"{_OWNER} gave an embedding that holds NaN or infinity")
        return struct.pack(f"<{len(vector)}f", *[number / length for number in vector])


def load_index(services: Services) -> StoreIndex | None:
    """Give the index that the settings ask for. The project must have been entered."""
    return StoreIndex(services.settings, services.bridge) if services.settings.store.index else None


def load_embedding_model(settings: Settings) -> tuple[EmbeddingModel, bool]:
    """Give the model of `store.index`, and whether it can be called with no event loop."""
    assert settings.store.index
    if ".py:" not in (place := settings.store.index.embed):
        try:
            embeddings = init_embeddings(place)
        except Exception as error:
            cause = " ".join(str(error).split())[:400]
            raise ConfigError(f"{_OWNER}: cannot make the model {place!r}: {cause}") from None
        provider, _, name = place.partition(":")
        return EmbeddingModel(embeddings, name, provider), True
    found = import_object(_OWNER, place, settings.root)[1]
    if isinstance(found, Embeddings):
        return EmbeddingModel(found, model_name(found, {}), ""), True
    if isinstance(found, type) or not callable(found):
        raise ConfigError(
            f"{_OWNER}: {place} gives a {type(found).__name__}; "
            "name a LangChain Embeddings object, or a function from a list of texts to a list of vectors"
        )
    is_async = any(map(inspect.iscoroutinefunction, (found, type(found).__call__)))
    return EmbeddingModel(ensure_embeddings(found), place.rpartition(":")[2], ""), not is_async


def _hash(*parts: str | int) -> int:
    return int.from_bytes(digest(*parts)[:8]) >> 1
