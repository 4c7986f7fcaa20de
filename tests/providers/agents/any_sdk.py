"""A graph that calls a provider's own SDK, and keeps the conversation in that provider's format."""

import functools
import json
import operator
from typing import Annotated, TypedDict

import anthropic
import openai
from google import genai
from langgraph.graph import END, START, StateGraph

from stepwell.tools import tool

claude, gpt, gemini = map(functools.cache, (anthropic.Anthropic, openai.OpenAI, genai.Client))


@tool(effect="write")
def mail(to: str, copy: bool = False) -> str:
    """Send the receipt."""
    return "mailed"


@tool(effect="write")
def refund() -> str:
    """Refund the order."""
    return "refunded"


class State(TypedDict):
    model: str
    messages: Annotated[list, operator.add]
    calls: list


def ask(state: State):
    history = state["messages"]
    match state["model"]:
        case "chat":
            reply = gpt().chat.completions.create(model="gpt-4o", messages=history).choices[0].message
            said = [reply]
            calls = [(one.function.name, json.loads(one.function.arguments)) for one in reply.tool_calls or ()]
        case "responses":
            said = gpt().responses.create(model="gpt-5", input=history).output
            calls = [(one.name, json.loads(one.arguments)) for one in said if one.type == "function_call"]
        case "claude":
            blocks = claude().messages.create(model="claude-opus-5-5", max_tokens=1000, messages=history).content
            said = [{"role": "assistant", "content": blocks}]
            calls = [(one.name, one.input) for one in blocks if one.type == "tool_use"]
        case "gemini":
            reply = gemini().models.generate_content(model="gemini-3-flash-preview", contents=history)
            said, calls = [reply.candidates[0].content], [(one.name, one.args) for one in reply.function_calls or ()]
    return {"messages": said, "calls": calls}


def act(state: State):
    """No test lets this finish."""
    for name, arguments in state["calls"]:
        if name == "mail":
            mail(**arguments)
        elif name == "mail_with_copy":
            mail(**arguments, copy=True)
        else:
            refund()


graph = StateGraph(State).add_node(ask).add_node(act).add_edge(START, "ask")
graph.add_conditional_edges("ask", lambda state: "act" if state["calls"] else END)
