"""Agents of other frameworks, and loops written by hand."""

import agents
import pydantic_ai
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.func import entrypoint
from probe import note

from stepwell.tools import tool
from tests.docs.pages import snippet

agents.set_tracing_disabled(True)

guide = snippet("docs/guides/frameworks.md", "pydantic_ai").execute(__name__=__name__)["graph"]


def wire(cents: int) -> str:
    """Send money. Nothing declares it, but another agent has a LangChain tool of its name."""
    return f"wired {note('paid', cents)}"


def transfer(cents: int) -> str:
    """Send money. Nothing declares it."""
    return f"transferred {note('paid', cents)}"


def openai_agent():
    @agents.function_tool
    @tool
    def charge(context: agents.RunContextWrapper, cents: int) -> str:
        """Take money."""
        return f"charged {note('paid', cents)} with {context.context}"

    return agents.Agent(name="till", model="gpt-5.4-mini", tools=[charge, agents.function_tool(wire)])


@entrypoint()
async def openai_agents(question):
    return (await agents.Runner.run(openai_agent(), question, context="a key")).final_output


@entrypoint()
async def streaming(question):
    result = agents.Runner.run_streamed(openai_agent(), question, context="a key")
    async for _ in result.stream_events():
        pass
    return result.final_output


@tool
async def charge(context: pydantic_ai.RunContext[str], cents: int) -> str:
    """Take money."""
    return f"charged {note('paid', cents)} with {context.deps}"


@entrypoint()
async def pydantic(question):
    agent = pydantic_ai.Agent("openai:gpt-5.4-mini", deps_type=str, tools=[charge, wire])
    return (await agent.run(question, deps="a key")).output


@entrypoint()
def by_hand(question):
    (call,) = ChatOpenAI(model="gpt-5.4-mini").bind_tools([transfer]).invoke(question).tool_calls
    return transfer(**call["args"])


WIRE = StructuredTool.from_function(wire)


@entrypoint()
def renaming(question):
    renamed = WIRE.model_copy(update={"name": "bank_wire"})
    (call,) = ChatOpenAI(model="gpt-5.4-mini").bind_tools([renamed]).invoke(question).tool_calls
    return renamed.invoke(call["args"])
