"""An invoice service with faults, and the pipelines that read it."""

import json
import os
import random
import re
from collections import Counter

from langchain.chat_models import init_chat_model
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool

from stepwell.agents import create_pipeline
from stepwell.testing import ScriptedChatModel

FAULT_RATE = 0.08
FIELDS = ["order", "quantity", "unit_cents", "total_cents"]
SCHEMAS = {"invoice": {"type": "object", "required": FIELDS, "additionalProperties": {"type": "integer"}}}
AUDITS = {
    "none": {"audit_rate": 0},
    "schemas": {"audit_rate": 0, "result_schemas": SCHEMAS},
    "sampled": {"audit_rate": 0.25, "result_schemas": SCHEMAS},
    "full": {"audit_rate": 1, "result_schemas": SCHEMAS},
}

_reads = Counter()


def _invoice(order):
    dice = random.Random(order)
    quantity, unit = dice.randint(1, 9), dice.randint(10_000, 99_999)
    return dict(zip(FIELDS, (order, quantity, unit, quantity * unit), strict=True))


def total_of(order):
    return _invoice(order)["total_cents"]


@tool
async def invoice(order: int, config: RunnableConfig) -> object:
    """Read an order's invoice."""
    _reads[run := config["configurable"]["run_id"]] += 1
    dice, true = random.Random(f"fault {order} {_reads[run]}"), _invoice(order)
    if dice.random() >= FAULT_RATE:
        return true
    malformed = [true | {"total_cents": None}, json.dumps(true)[:30]]
    inconsistent = [true | {"total_cents": true["total_cents"] + dice.randint(1, 5000)}, _invoice(order + 1)]
    return dice.choice(malformed + inconsistent)


def script(messages):
    """It sees what a model would see, and is never told which results are bad."""
    role, order = messages[0].text.split()[0], int(re.search(r"order (\d+)", messages[1].text)[1])
    if role == "Plan":
        return json.dumps({"steps": [{"id": 1, "tool": "invoice", "arguments": {"order": order}}]})
    result = json.loads(messages[-1].text)["results"][0]["result"]
    if role == "Answer":
        return f"The total is {result['total_cents'] if isinstance(result, dict) else 'unknown'}"
    sound = result["order"] == order and result["quantity"] * result["unit_cents"] == result["total_cents"]
    noticed = random.Random(f"notice {result}").random() < float(os.environ["AUDIT_RECALL"])
    return json.dumps({"ok": sound or not noticed, "problem": "The invoice contradicts itself or the request."})


def _pipeline(audit):
    name, delay = os.environ.get("STEPWELL_MODEL"), float(os.environ.get("AUDIT_MODEL_DELAY", 0))
    model = init_chat_model(name) if name else ScriptedChatModel(script, delay=delay)
    return create_pipeline(model, [invoice], reads=["invoice"], **AUDITS[audit])


none, schemas, sampled, full = map(_pipeline, AUDITS)
