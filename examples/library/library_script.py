"""Stands in for a model when STEPWELL_MODEL is not set: it searches for the reader's words, and repeats the result."""

from stepwell.testing import ScriptedChatModel, tool_call


def script(messages):
    last = messages[-1]
    return last.text if last.type == "tool" else tool_call("catalogue_search", query=last.text)


model = ScriptedChatModel(script)
