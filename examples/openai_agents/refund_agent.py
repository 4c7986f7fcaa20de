"""An agent of the OpenAI Agents SDK that refunds orders, inside a LangGraph entrypoint."""

import os
from pathlib import Path
from typing import Any

from agents import Agent, RunConfig, Runner, function_tool
from langgraph.func import entrypoint

from stepwell.tools import tool

PRICES = {5: "$24.00", 6: "$65.00", 7: "$49.99"}


@function_tool
@tool(effect="read")
def look_up_order(order_id: int) -> str:
    """Find an order's price."""
    return PRICES.get(order_id, f"There is no order {order_id}.")


@function_tool
@tool
def refund_order(order_id: int) -> str:
    """Pay an order's full price back to the customer."""
    if order_id not in PRICES:
        return f"There is no order {order_id}."
    # Nothing here stops a second refund of one order, so that a repeated call would show.
    with Path(os.environ.get("REFUNDS_FILE") or Path(__file__).with_name("refunds.txt")).open("a") as refunds:
        print(order_id, PRICES[order_id], file=refunds)
    return f"Refunded {PRICES[order_id]}."


agent = Agent(
    name="Refunds",
    instructions="You are a shop's support agent. Look an order up before you refund it. Answer in a sentence.",
    model=os.environ.get("OPENAI_MODEL", "gpt-5.4-mini"),
    tools=[look_up_order, refund_order],
)


@entrypoint()
async def graph(input: dict[str, Any], *, previous: list[Any] | None = None) -> entrypoint.final[Any, list[Any]]:
    """Answer a customer, and keep the SDK's own record of the conversation for the next turn."""
    question = {"role": "user", "content": input["messages"][-1]["content"]}
    result = await Runner.run(agent, [*(previous or []), question], run_config=RunConfig(tracing_disabled=True))
    reply = {"messages": [{"role": "assistant", "content": result.final_output}]}
    return entrypoint.final(value=reply, save=result.to_input_list())
