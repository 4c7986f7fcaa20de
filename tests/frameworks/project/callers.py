"""Callers of the declared functions."""

import asyncio
import datetime
import threading
from concurrent.futures import Future

import till
from langchain.agents import create_agent
from langgraph.func import entrypoint
from langgraph.types import interrupt

from stepwell.testing import ScriptedChatModel, tool_call

BILL = till.Payment(cents=100, due=datetime.date(2030, 1, 1))


async def pay():
    return repr(await asyncio.to_thread(till.pay, BILL, memo="rent"))


async def pay_async():
    return repr(await till.pay_async(BILL, "rent"))


async def refund():
    return till.refund(7)


async def send_twice():
    sent = [till.send("to ann@example.com", "and bob"), till.send("to ann@example.com", "and bob")]
    closed = till.Account().close("moved")
    interrupt("Go on?")
    return repr([*sent, closed])


async def crowd():
    await asyncio.gather(*map(till.one_at_a_time, range(3)))


async def stray():
    outcome = Future()

    def call():
        try:
            outcome.set_result(till.refund(7))
        except RuntimeError as error:
            outcome.set_exception(error)

    threading.Thread(target=call).start()
    return await asyncio.wrap_future(outcome)


@entrypoint()
async def plain(input):
    return await globals()[input["do"]]()


def script(messages):
    if messages[-1].type == "tool":
        return messages[-1].text
    if messages[-1].text == "pay":
        return tool_call("pay", payment={"cents": 5, "due": "2031-01-01"})
    return tool_call("look_up", order=7)


langchain = create_agent(ScriptedChatModel(script), [till.pay, till.look_up])
