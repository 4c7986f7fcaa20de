"""An incident to replay: it refunds an order, and then fails on the receipt."""

import json

from langgraph.graph import START, MessagesState, StateGraph

from stepwell.testing import ScriptedChatModel
from stepwell.tools import hosted_tools

price, refund = hosted_tools(["price", "refund"])


def model(state):
    return {"messages": [ScriptedChatModel(["I will refund it."]).invoke(state["messages"])]}


def tools(state):
    amount = int(price.invoke({"order": 7}))
    receipt = json.loads(refund.invoke({"order": 7, "amount": amount}))
    return {"messages": [("ai", f"Refunded {receipt['paid']}.")]}


graph = StateGraph(MessagesState).add_sequence([model, tools]).add_edge(START, "model")
