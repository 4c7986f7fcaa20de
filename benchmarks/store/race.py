"""A graph whose node takes turns at searching Stepwell's store and LangGraph's, so that a slow period falls on both."""

import time
from typing import Any, TypedDict

import numpy as np
from langchain_core.embeddings import Embeddings
from langgraph.graph import START, StateGraph
from langgraph.store.postgres import AsyncPostgresStore

DIMS = 384
_TOPICS, _FACTORS = 200, 24
_chance = np.random.default_rng(0)
_CENTRES, _MIXING = _chance.normal(size=(_TOPICS, _FACTORS)), _chance.normal(size=(_FACTORS, DIMS))


def vector_of(number):
    """Like a text's, it lies near a topic, and varies in far fewer directions than it has dimensions."""
    chance = np.random.default_rng([1, number])
    vector = (_CENTRES[number % _TOPICS] + chance.normal(size=_FACTORS)) @ _MIXING + chance.normal(size=DIMS)
    return (vector / np.linalg.norm(vector)).astype("<f4")


class Numbered(Embeddings):
    """Embeds a text that is a number, at once, so that only the stores are timed."""

    def embed_documents(self, texts):
        return [vector_of(int(text)).tolist() for text in texts]

    def embed_query(self, text):
        return self.embed_documents([text])[0]

    async def aembed_documents(self, texts):
        return self.embed_documents(texts)

    async def aembed_query(self, text):
        return self.embed_query(text)


embeddings = Numbered()
INDEX = {"embed": embeddings, "dims": DIMS, "fields": ["text"]}


class Race(TypedDict, total=False):
    peer_url: str
    searches: list
    samples: Any


async def race(state, runtime):
    async with AsyncPostgresStore.from_conn_string(state["peer_url"], index=INDEX) as peer:
        stores, samples = [("stepwell", runtime.store), ("langgraph", peer)], {"stepwell": [], "langgraph": []}
        for namespace, query in state["searches"]:
            stores.reverse()
            for name, store in stores:
                start = time.perf_counter()
                found = await store.asearch(tuple(namespace), query=str(query), limit=10)
                samples[name].append([1000 * (time.perf_counter() - start), [int(item.key) for item in found]])
    return {"samples": samples}


graph = StateGraph(Race).add_node(race).add_edge(START, "race")
