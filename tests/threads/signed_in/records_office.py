"""Anyone signs in as `Bearer NAME` and may change any thread, and only "archivist" may delete one."""

from langgraph.graph import START, MessagesState, StateGraph
from langgraph_sdk import Auth

auth = Auth()
graph = StateGraph(MessagesState).add_node("wait", lambda _: None).add_edge(START, "wait").compile()


@auth.authenticate
async def authenticate(authorization):
    return authorization.removeprefix("Bearer ")


@auth.on.threads
async def allow(ctx, value):
    return ctx.action != "delete" or ctx.user.identity == "archivist"
