"""Graphs of one model call, whose input names the model, and who reads its reply in pieces."""

import functools
from typing import TypedDict

from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph


@functools.cache
def models():
    thinking = {"type": "enabled", "budget_tokens": 1024}
    return {
        "chat": ChatOpenAI(model="gpt-4o", stream_usage=True),
        "responses": ChatOpenAI(model="gpt-5", use_responses_api=True),
        "claude": ChatAnthropic(model="claude-sonnet-4-5", max_tokens=2000, thinking=thinking),
        "gemini": ChatGoogleGenerativeAI(model="gemini-3-flash-preview"),
    }


class State(TypedDict):
    model: str
    reader: str
    reply: dict
    pieces: list


class Collector(BaseCallbackHandler):
    def __init__(self):
        self.pieces = []

    def on_llm_new_token(self, token, **_):
        self.pieces += filter(None, [token])


def model_of(state, collector):
    model = models()[state["model"]]
    if state.get("reader") == "callback":
        return model.with_config(merge_configs(ensure_config(), {"callbacks": [collector]}))
    return model.model_copy(update={"callbacks": [collector]}) if state.get("reader") == "models_callback" else model


def ask(state: State):
    model = model_of(state, collector := Collector())
    if state.get("reader") == "stream":
        return {"pieces": [chunk.content for chunk in model.stream("Hi") if chunk.content]}
    return {"reply": model.invoke("Hi").model_dump(mode="json"), "pieces": collector.pieces}


async def aask(state: State):
    model = model_of(state, collector := Collector())
    if state.get("reader") == "stream":
        return {"pieces": [chunk.content async for chunk in model.astream("Hi") if chunk.content]}
    return {"reply": (await model.ainvoke("Hi")).model_dump(mode="json"), "pieces": collector.pieces}


blocking = StateGraph(State).add_node(ask).add_edge(START, "ask")
awaiting = StateGraph(State).add_node(aask).add_edge(START, "aask")
