"""Parents and children whose input says what to do. A child's probes go under the session of its root."""

import asyncio
import dataclasses
import json

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import tool
from langgraph.config import get_config
from langgraph.func import entrypoint, task
from langgraph.runtime import get_runtime
from langgraph.types import interrupt
from probe import SESSION, agate, is_held, note

from stepwell.agents import arun_agent, run_agent
from stepwell.testing import ScriptedChatModel, tool_call

USAGE = {"input_tokens": 1, "output_tokens": 999, "total_tokens": 1000}


class Thinker(ScriptedChatModel):
    async def _astream(self, *args, **options):
        await agate("reply")
        async for chunk in super()._astream(*args, **options):
            yield chunk


model = Thinker(lambda _: AIMessage("thought", usage_metadata=USAGE))


def root():
    return get_runtime().context or {"session": get_config()["configurable"]["thread_id"]}


@tool
async def refund(order: int) -> str:
    """Pay money back."""
    note("refunds", order)
    await agate("refund")
    return f"refunded {order}"


@tool
def jot() -> str:
    """Make a write that has no policy."""
    return f"note {note('jottings')}"


@tool
def whoami(config: RunnableConfig) -> str:
    """Give the user's token, backwards so that it is not scrubbed."""
    return config["configurable"]["secrets"]["token"][::-1]


@task
async def think():
    await model.ainvoke("think")


@entrypoint()
async def worker(job):
    SESSION.set(root()["session"])
    if "gate" in job:
        await agate(job["gate"])
    if is_held("broken"):
        raise ValueError("out of order")
    for _ in range(job.get("think", 0)):
        await think()
    if "refund" in job:
        return await refund.ainvoke({"order": job["refund"]})
    if "jot" in job:
        return await jot.ainvoke({})
    if "ask" in job:
        return [interrupt(question) for question in job["ask"]]
    return await whoami.ainvoke({}) if "whoami" in job else job


async def start(job):
    agent, input = ("boss", job) if isinstance(job, list) else (job.get("agent", "worker"), job)
    return dataclasses.asdict(await arun_agent(agent, input, context=root()))


@entrypoint()
async def boss(jobs):
    """A job that is a list goes to another boss."""
    return await asyncio.gather(*map(start, jobs))


@entrypoint()
def sync_boss(job):
    return run_agent("worker", job, context=root()).output


@entrypoint()
async def fickle(_):
    """Words its child's job anew each time that it starts."""
    result = await start({"jot": note("wordings")})
    interrupt("Go on?")
    return result


@entrypoint()
async def fickle_chain(_):
    async def delegate_and_fail(_):
        await start({"jot": note("wordings")})
        raise ValueError("try again")

    await RunnableLambda(delegate_and_fail).with_retry(wait_exponential_jitter=False).ainvoke({})


@entrypoint()
async def hasty(_):
    """Starts one child, or after its question, a new one just before that."""
    jobs = [{"new": 1}, {"jot": 1}] if note("wordings") > 1 else [{"jot": 1}]
    await asyncio.gather(*map(start, jobs))
    interrupt("Go on?")


@entrypoint()
async def keyed(_):
    """Names another child each time that it starts."""
    await arun_agent("worker", {"jot": 1}, key=str(note("wordings")), context=root())
    interrupt("Go on?")


@task
async def stage(name):
    return (await start({"gate": name}))["run_id"]


@entrypoint()
async def diamond(_):
    return [await stage("top"), *await asyncio.gather(stage("left"), stage("right")), await stage("bottom")]


@tool
async def delegate(job: dict) -> str:
    """Give a job to a worker."""
    return json.dumps((await start(job))["output"])


def delegate_once(messages):
    if messages[-1].type == "tool" or messages[-1].text == "hello":
        return AIMessage("Done.", usage_metadata=USAGE)
    return AIMessage("", tool_calls=[tool_call("delegate", job=json.loads(messages[-1].text))], usage_metadata=USAGE)


chat = create_agent(ScriptedChatModel(delegate_once), [delegate])
