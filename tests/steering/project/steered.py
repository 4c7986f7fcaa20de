"""Graphs of the usual shapes, none of which knows of steering. Their tool waits while the test holds it."""

import asyncio
import json
import operator
import os
import time
import warnings
from pathlib import Path
from typing import Annotated, TypedDict

import openai
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, before_agent, before_model
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.config import get_config
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition

from stepwell.agents import create_react

MODEL = "gpt-5.4-mini"
model = ChatOpenAI(model=MODEL, max_retries=0)


def gate(name):
    file = Path(os.environ["PROBE_DIR"], f"{get_config()['configurable']['thread_id'].encode().hex()}.{name}")
    with file.open("a") as notes:
        print(json.dumps(os.getpid()), file=notes)
    while file.with_name(f"{file.name}.hold").exists() or file.with_name("every.hold").exists():
        time.sleep(0.01)


@tool
def work() -> str:
    """Do the work."""
    gate("work")
    return "worked"


@tool
def look() -> str:
    """Look something up."""
    gate("look")
    return "looked"


@tool
def pay() -> str:
    """Pay, once a person approves."""
    gate("pay")
    return "paid"


agent = create_agent(model, [work, look, pay], system_prompt="Be brief.")
ready_made = create_react(model, [work])
hooked = create_agent(model, [work], middleware=[PIIMiddleware("email"), PIIMiddleware("ip")])


@before_model(can_jump_to=["end"])
async def moderate(state, runtime):
    if state["messages"][-1].text == "rude":
        return {"jump_to": "end"}
    if len(state["messages"]) > 1:
        await asyncio.to_thread(gate, "moderate")
    return None


@before_agent
async def wait_first(state, runtime):
    await asyncio.to_thread(gate, "wait")


@before_model
def mask_the_last(state, runtime):
    last = state["messages"][-1]
    return {"messages": [HumanMessage("[REDACTED_EMAIL]", id=last.id)]} if "@" in last.text else None


masking = create_agent(model, [work], middleware=[mask_the_last])
moderated = create_agent(model, [work], middleware=[PIIMiddleware("email"), moderate])
slow_to_start = create_agent(model, middleware=[wait_first, mask_the_last])
with warnings.catch_warnings(action="ignore"):
    react = create_react_agent(model, [work])
    pre_hooked = create_react_agent(
        model, [work], pre_model_hook=lambda state: {"llm_input_messages": state["messages"]}
    )


def think(state):
    return {"messages": [model.bind_tools([work, look]).invoke(state["messages"])]}


def looping(annotation, node=think, tools=None):
    graph = StateGraph(TypedDict("State", {"messages": annotation}))
    graph.add_node("think", node).add_node("tools", tools or ToolNode([work, look])).add_edge(START, "think")
    return graph.add_conditional_edges("think", tools_condition).add_edge("tools", "think")


def results_of(state):
    return [work.invoke(call) for call in state["messages"][-1].tool_calls]


def extend(messages, writes):
    return messages + [one for write in writes for one in convert_to_messages(write)]


merging = looping(MessagesState.__annotations__["messages"])
adding = looping(Annotated[list, operator.add], tools=lambda state: {"messages": results_of(state)})
delta = looping(Annotated[list, DeltaChannel(extend)])
replacing = looping(
    list,
    lambda state: {"messages": state["messages"] + think(state)["messages"]},
    lambda state: {"messages": state["messages"] + results_of(state)},
)


def supervising(worker):
    def route(state):
        return "worker" if model.invoke([*state["messages"], ("user", "Who is next?")]).text == "worker" else END

    graph = StateGraph(MessagesState).add_node("supervisor", lambda state: {}).add_node("worker", worker)
    return (
        graph.add_edge(START, "supervisor").add_conditional_edges("supervisor", route).add_edge("worker", "supervisor")
    )


supervisor = supervising(agent)
hooked_supervisor = supervising(hooked)
terse_supervisor = supervising(lambda state: {"messages": agent.invoke(state)["messages"][-1:]})


class Plain(TypedDict):
    messages: Annotated[list, operator.add]


def ask_the_sdk(state):
    tools = [{"type": "function", "function": {"name": "work", "parameters": {"type": "object", "properties": {}}}}]
    reply = openai.OpenAI().chat.completions.create(model=MODEL, messages=state["messages"], tools=tools)
    return {"messages": [reply.choices[0].message.model_dump(exclude_none=True)]}


def answer_the_sdk(state):
    calls = state["messages"][-1]["tool_calls"]
    return {"messages": [{"role": "tool", "tool_call_id": one["id"], "content": work.invoke({})} for one in calls]}


sdk = StateGraph(Plain).add_node(ask_the_sdk).add_node(answer_the_sdk).add_edge(START, "ask_the_sdk")
sdk.add_conditional_edges(
    "ask_the_sdk", lambda state: "answer_the_sdk" if "tool_calls" in state["messages"][-1] else END
)
sdk.add_edge("answer_the_sdk", "ask_the_sdk")


def loop_in_place(state):
    added = []
    while True:
        added.append(reply := model.bind_tools([work, pay]).invoke(state["messages"] + added))
        if not reply.tool_calls:
            return {"messages": added}
        added += [{"work": work, "pay": pay}[call["name"]].invoke(call) for call in reply.tool_calls]


one_node = StateGraph(MessagesState).add_node(loop_in_place).add_edge(START, "loop_in_place")

routed = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([work]))
routed.add_node("check", lambda state: gate("check")).add_edge(START, "think").add_edge("tools", "check")
routed.add_conditional_edges("think", tools_condition)
routed.add_conditional_edges("check", lambda state: "think" if isinstance(state["messages"][-1], ToolMessage) else END)


class Titled(MessagesState):
    title: str


def entitle(state):
    gate("title")
    return {"title": model.invoke([*state["messages"], ("user", "Give a title.")]).text}


titled = StateGraph(Titled).add_sequence([think, entitle]).add_edge(START, "think")
planning = StateGraph(Titled).add_sequence(
    [("wait", lambda state: gate("wait")), entitle, ("confirm", lambda state: {"messages": [AIMessage("Booked.")]})]
)
planning.add_edge(START, "wait")


def stream_a_reply(state):
    return {"messages": [AIMessage("".join(chunk.text for chunk in model.stream(state["messages"])))]}


side_by_side = StateGraph(TypedDict("State", {"messages": Annotated[list, operator.add]}))
side_by_side.add_node("wait", lambda state: gate("wait")).add_edge(START, "wait")
for name in ("one", "other"):
    side_by_side.add_node(name, stream_a_reply).add_edge("wait", name)


@tool
def consult() -> str:
    """Ask a sub-agent."""
    return agent.invoke({"messages": [HumanMessage("work")]})["messages"][-1].text


delegating = create_agent(model, [consult])


class Count(TypedDict):
    names: list[str]


counter = StateGraph(Count).add_node("count", lambda state: state).add_edge(START, "count")
