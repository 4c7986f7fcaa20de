"""A loop that keeps its conversation in the format of whichever provider's SDK its config names."""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph
from steered import work

SCHEMA = {"type": "object", "properties": {}}


class State(TypedDict):
    messages: Annotated[list, operator.add]


def claude(messages):
    import anthropic

    tools = [{"name": "work", "input_schema": SCHEMA}]
    reply = anthropic.Anthropic().messages.create(
        model="claude-haiku-4-5", max_tokens=99, system="Be brief.", messages=messages, tools=tools
    )
    blocks = [one.model_dump(exclude_none=True) for one in reply.content]
    results = [
        {"type": "tool_result", "tool_use_id": one["id"], "content": work.invoke({})} for one in blocks if "id" in one
    ]
    return [{"role": "assistant", "content": blocks}], [{"role": "user", "content": results}] if results else []


def responses(messages):
    import openai

    tools = [{"type": "function", "name": "work", "parameters": SCHEMA}]
    reply = openai.OpenAI().responses.create(
        model="gpt-5.4-mini", instructions="Be brief.", input=messages, tools=tools
    )
    items = [one.model_dump(exclude_none=True) for one in reply.output]
    calls = (one["call_id"] for one in items if "call_id" in one)
    return items, [{"type": "function_call_output", "call_id": id, "output": work.invoke({})} for id in calls]


def gemini(messages):
    from google import genai

    config = {"system_instruction": "Be brief.", "tools": [{"function_declarations": [{"name": "work"}]}]}
    with genai.Client() as client:
        reply = client.models.generate_content(model="gemini-2.5-flash", contents=messages, config=config)
    calls = reply.function_calls or ()
    results = [{"function_response": {"name": one.name, "response": {"output": work.invoke({})}}} for one in calls]
    content = reply.candidates[0].content.model_dump(exclude_none=True)
    return [content], [{"role": "user", "parts": results}] if results else []


def step(state, config):
    ask = {"messages": claude, "responses": responses, "generate_content": gemini}[config["configurable"]["api"]]
    reply, results = ask(state["messages"])
    return {"messages": reply + results}


graph = StateGraph(State).add_node(step).add_edge(START, "step")
graph.add_conditional_edges("step", lambda state: "step" if "worked" in str(state["messages"][-1]) else END)
