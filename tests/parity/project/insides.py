"""A graph whose steps are of each kind that the modes `tasks`, `checkpoints` and `events` show."""

import operator
from typing import Annotated

from langchain_core.callbacks import adispatch_custom_event
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel


class State(BaseModel):
    do: str = ""
    log: Annotated[list, operator.add] = []


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(f"about {query}")]


chain = ChatPromptTemplate([("user", "say {word}")]) | ChatOpenAI(model="gpt-5-mini") | StrOutputParser()


async def work(state: State):
    await adispatch_custom_event("progress", {"done": 1})
    match state.do:
        case "ask":
            return {"log": [interrupt("sure?")]}
        case "fail":
            raise ValueError("it broke")
    (found,) = await Shelf().ainvoke("owls")
    said = await chain.ainvoke({"word": found.page_content})
    return Command(update={"log": [said]}, goto=Send("count", {"text": said}))


def count(given: dict):
    return {"log": [len(given["text"])]}


graph = StateGraph(State).add_node(work).add_node(count).add_edge(START, "work").compile()
