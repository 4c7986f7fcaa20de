"""Stands in for a model when STEPWELL_MODEL is not set. It tells its roles apart by their prompts."""

import json
import re

from stepwell.testing import ScriptedChatModel, tool_call


def script(messages):
    role, last = messages[0].text, messages[-1]
    if "Workers:" in role:
        return json.dumps({"steps": plan(last.text.lower())})
    if "You lead" in role:
        return merge(last.text)
    if last.type == "tool":
        return describe(last)
    if (order := order_in(last.text)) is None:
        return "Which order do you mean?"
    if "You refund" not in role:
        return tool_call("track_parcel" if "You track" in role else "look_up_order", order=order)
    if price := re.search(r"\$(\d+)\.(\d\d)", last.text):
        return tool_call("refund", order=order, cents=int(price[1] + price[2]))
    return "No refund was made, since the price is unknown."


def order_in(text):
    numbers = re.findall(r"(?i)\border\W*(\d{1,9})\b", text)
    return int(numbers[0]) if numbers else None


def plan(request):
    if (order := order_in(request)) is None:
        return []
    steps = [{"id": 1, "worker": "orders", "task": f"Look up order {order}."}]
    if re.search(r"where|when|parcel", request):
        steps.append({"id": 2, "worker": "logistics", "task": f"Track order {order}."})
    if "refund" in request and not re.search(r"\b(no|not|never)\b|n't", request):
        steps.append({"id": 3, "worker": "after_sales", "task": f"Refund order {order}.", "depends_on": [1]})
    return steps


def merge(notes):
    try:
        steps = json.loads(notes)["results"]
        return " ".join(one["result"] if one["status"] == "done" else f"{one['name']} could not help." for one in steps)
    except (ValueError, TypeError, KeyError):
        return 'Try "Where is order 7?" or "Refund order 7".'


def describe(reply):
    match {} if reply.status == "error" else json.loads(reply.text):
        case {"order": order, "item": item, "cents": cents}:
            return f"Order {order} is a {item}, for ${cents / 100:.2f}."
        case {"parcel": parcel}:
            return f"Its parcel is {parcel}."
        case {"refunded_cents": cents}:
            return f"I have refunded ${cents / 100:.2f}."
    return f"The shop's system says: {reply.text}"


model = ScriptedChatModel(script)
