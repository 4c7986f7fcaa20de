"""Graphs whose input names the provider's model that they call, and how."""

from typing import Any

from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import message_chunk_to_message
from langchain_core.tools import tool
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel

chat = ChatOpenAI(model="gpt-4o", stream_usage=True)
mini = ChatOpenAI(model="gpt-4o-mini", stream_usage=True)
responses = ChatOpenAI(model="gpt-5", use_responses_api=True)
chained = ChatOpenAI(model="gpt-5", use_previous_response_id=True)
claude = ChatAnthropic(model="claude-opus-5-5", max_tokens=1000)
sonnet = ChatAnthropic(model="claude-sonnet-4-5", max_tokens=1000)
thinker = ChatAnthropic(model="claude-sonnet-4-5", max_tokens=2000, thinking={"type": "enabled", "budget_tokens": 1024})
gemini = ChatGoogleGenerativeAI(model="gemini-3-flash-preview")
gemini_once = gemini.model_copy(update={"max_retries": 1})


@tool
def look_up(order: int, words: int = 0, buyer: str = "") -> str:
    """Look an order up."""
    return "confidential" if order == 13 else "shipped" + " a" * words


@tool
def refund() -> str:
    """Refund the order."""
    return "refunded"


class State(MessagesState):
    model: str
    reads_stream: bool
    options: dict
    method: str
    as_class: bool
    value: Any


def ask(state: State):
    model = globals()[state["model"]].bind_tools([look_up, refund]).bind(**state.get("options", {}))
    if not state.get("reads_stream"):
        return {"messages": [model.invoke(state["messages"])]}
    first, *rest = model.stream(state["messages"])
    return {"messages": [message_chunk_to_message(first + rest)]}


talker = StateGraph(State).add_node(ask).add_node("tools", ToolNode([look_up, refund]))
talker.add_edge(START, "ask").add_conditional_edges("ask", tools_condition).add_edge("tools", "ask")


class Order(BaseModel):
    """An order."""

    number: int


async def extract(state: State):
    model, method = globals()[state["model"]], state["method"]
    if strategy := {"provider": ProviderStrategy, "tool": ToolStrategy}.get(method):
        agent = create_agent(model, [look_up], response_format=strategy(Order))
        return {"value": repr((await agent.ainvoke({"messages": state["messages"]}))["structured_response"])}
    parsing = model.with_structured_output(Order if state["as_class"] else Order.model_json_schema(), method=method)
    if state.get("reads_stream"):
        return {"value": repr([value async for value in parsing.astream(state["messages"])][-1])}
    return {"value": repr(await parsing.ainvoke(state["messages"]))}


extractor = StateGraph(State).add_node(extract).add_edge(START, "extract")
