import json

from langchain.agents import create_agent

from stepwell.testing import ScriptedChatModel, tool_call
from stepwell.tools import hosted_tools


def reply(messages):
    """Makes the calls that the user lists, and repeats their results."""
    if messages[-1].type == "human":
        return [tool_call(name, **arguments) for name, arguments in json.loads(messages[-1].content)]
    return " | ".join(message.text for message in messages if message.type == "tool")


graph = create_agent(ScriptedChatModel(reply), hosted_tools())


def fresh():
    return create_agent(ScriptedChatModel(reply), hosted_tools())
