"""Stands in for a model when STEPWELL_MODEL is not set."""

import json
import re

from stepwell.testing import ScriptedChatModel, tool_call

HELP = (
    "I can look up orders 5 and 7, and refund them once you approve. Try reloading this page while I write, or while "
    "a refund waits. The run goes on without the page, and the page finds it again."
)


def script(messages):
    request, last = next(one.text for one in reversed(messages) if one.type == "human"), messages[-1]
    if last.type != "tool":
        number = re.search(r"\b\d{1,9}\b", request)
        return tool_call("look_up_order", order=int(number[0])) if number else HELP
    if last.status == "error":
        return "I have not refunded anything." if last.name == "refund" else "I cannot find that order. Try 5 or 7."
    found = json.loads(last.text)
    if "refunded" in found:
        return f"I have refunded ${found['refunded']} for order {found['order']}. It should reach you in three days."
    if "refund" in request.lower():
        return tool_call("refund", order=found["order"], dollars=found["dollars"])
    return f"Order {found['order']} is a {found['item']}, for ${found['dollars']}. Its parcel {found['parcel']}."


model = ScriptedChatModel(script, token_delay=0.04)
