from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import get_client
from langgraph_sdk.runtime import ServerRuntime

from stepwell.agents import arun_agent


class State(MessagesState):
    topic: str
    seen: dict


@tool
def wire(to: str) -> str:
    """Send money."""
    return "sent"


async def note(state, config):
    topic, given = state.get("topic", ""), config["configurable"]
    answer = interrupt(topic) if topic.startswith("ask") else None
    if topic.startswith("wire"):
        answer = await wire.ainvoke({"to": topic})
    if topic == "threads":
        answer = [one["thread_id"] for one in await get_client().threads.search(limit=100)]
    if topic.endswith("config"):
        answer = {key: given[key] for key in ("user_id", "model", "discount") if key in given}
    user = given["langgraph_auth_user"]
    seen = {"user": user and user.identity, "token": user and user.get("org") and user.org.token}
    return {"seen": seen | {"tier": given.get("tier"), "answer": answer}}


graph = StateGraph(State).add_node(note).add_edge(START, "note").compile()


async def delegate(state):
    return {"seen": (await arun_agent("notes", {"topic": "ask"})).output["seen"]}


parent = StateGraph(State).add_node(delegate).add_edge(START, "delegate").compile()


def make(runtime: ServerRuntime):
    name = runtime.ensure_user().identity
    return StateGraph(State).add_node("note", lambda _: {"topic": name}).add_edge(START, "note").compile()
