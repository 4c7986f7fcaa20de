"""A graph that makes the calls of the store that its input names, and a small embedding model."""

import re
from typing import Any, TypedDict

from langchain_core.language_models import FakeListChatModel
from langgraph.graph import START, StateGraph

WORDS = ["peanut", "allergy", "cat", "dog", "tea", "rain", "piano", "chess"]
EMBEDDED = []
chat = FakeListChatModel(responses=["A fallback for chat models alone."])


def embed(texts):
    """Counts each of WORDS. Three more words make it misbehave."""
    if any("outage" in text for text in texts):
        raise ConnectionRefusedError("the key sk-secret is down")
    EMBEDDED.extend(texts)
    vectors = [[float(len(re.findall(word, text))) for word in WORDS] for text in texts]
    return [
        vector[:3] if "short" in text else [float("nan"), *vector[1:]] if "broken" in text else vector
        for text, vector in zip(texts, vectors, strict=True)
    ]


async def embed_backwards(texts):
    """Another model of the same size."""
    return [vector[::-1] for vector in embed(texts)]


class State(TypedDict, total=False):
    calls: list
    results: Any


def _plain(result):
    return [[item.key, item.score] for item in result] if isinstance(result, list) else result and result.value


def blocking(state, runtime):
    calls = state["calls"]
    return {"results": [_plain(getattr(runtime.store, name)(tuple(at), **more)) for name, at, more in calls]}


async def awaiting(state, runtime):
    calls = state["calls"]
    return {
        "results": [_plain(await getattr(runtime.store, f"a{name}")(tuple(at), **more)) for name, at, more in calls]
    }


async def blocking_the_loop(state, runtime):
    return blocking(state, runtime)


def _graph(node):
    return StateGraph(State).add_node("use", node).add_edge(START, "use")


sync_graph, async_graph, careless_graph = map(_graph, (blocking, awaiting, blocking_the_loop))
