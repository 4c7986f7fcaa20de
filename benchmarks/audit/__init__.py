"""How often a pipeline answers wrongly when 8% of tool results are bad, and what each kind of audit costs."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.audit.invoices import AUDITS, total_of
from stepwell import AsyncClient
from stepwell.testing import Deployment


@dataclass(frozen=True)
class Answer:
    wrong: bool
    degraded: bool
    seconds: float


def measure(runs, at_once, env):
    """Each audit's answers. All audits meet the same faults, and take turns, so that they meet the same load."""
    with Deployment(Path(__file__).with_name("stepwell.toml"), env=env) as stepwell:
        answers = asyncio.run(_ask_all(stepwell.address, runs, at_once))
    return {audit: answers[index :: len(AUDITS)] for index, audit in enumerate(AUDITS)}


async def _ask_all(address, runs, at_once):
    room = asyncio.Semaphore(at_once)

    async def ask(audit, order):
        async with room:
            start = time.monotonic()
            question = f"What is the total of order {order}, in cents? End your answer with the bare number."
            run = await (await client.submit(audit, {"messages": [question]})).wait(600)
            seconds = time.monotonic() - start
        if run.state != "SUCCEEDED":
            raise RuntimeError(f"a run ended as {run.state}: {run.error}")
        right = str(total_of(order)) in str(run.output["messages"][-1]["content"]).replace(",", "")
        return Answer(not right and not run.output["degraded"], run.output["degraded"], seconds)

    async with AsyncClient(address) as client:
        return await asyncio.gather(*(ask(audit, order) for order in range(runs) for audit in AUDITS))
