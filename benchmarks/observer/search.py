"""The console's pages, over many stored runs.

Running that many graphs would take an hour, so the runs are committed to state as a scheduler would commit them.
"""

import asyncio
import time
from statistics import median

import httpx

from benchmarks.graphs import noise
from stepwell import AsyncClient
from stepwell._auth.dialer import Dialer
from stepwell._serving.batch_channel import BatchChannel
from stepwell._wire import blobs
from stepwell._wire.ids import derive_run_id
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as pb
from stepwell.v1.feed_pb2 import TraceBatch
from stepwell.v1.run_state_pb2_grpc import RunStateServiceStub
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, STEP_KIND_TOOL

_AT_ONCE = 200
_REPEATS = 20


async def measure(deployment, runs):
    channel = BatchChannel("state", deployment.processes("state")[0]["address"], Dialer())
    state, numbers = RunStateServiceStub(channel.batched), iter(range(runs))

    async def store():
        for number in numbers:
            await _store_run(state, number)

    await asyncio.gather(*(store() for _ in range(_AT_ONCE)))
    await channel.close()
    async with AsyncClient(deployment.address) as client:
        run = await client.submit("guarded", {"messages": ["Go."]})
        await run.wait(60)
        while (await run.trace()).missing_steps:
            continue
    pages = {
        "the latest runs": "/",
        "one user's": "/?user=user-7",
        "an agent's failed runs that called a tool": "/?agent=agent-1&state=failed&tool=tool-3",
        "two common filters that nothing matches": "/?agent=agent-1&tool=tool-2",
        "a trace of 11 steps": f"/runs/{run.id}",
    }
    async with httpx.AsyncClient(base_url=deployment.console, trust_env=False, timeout=60) as browser:
        for name, path in pages.items():
            times = []
            for _ in range(_REPEATS):
                start = time.perf_counter()
                links = (await browser.get(path)).raise_for_status().text.count('href="/runs/')
                times.append(1000 * (time.perf_counter() - start))
            print(f"{name:45} median {median(times):4.0f} ms   slowest {max(times):4.0f} ms   {links} links to runs")


async def _store_run(state, number):
    session, tool = f"session-{number}", f"tool-{number % 10}"
    run = run_pb2.Run(
        id=derive_run_id("default", session, ""),
        agent=f"agent-{number % 2}",
        session_id=session,
        user_id=f"user-{number % 1000}",
    )
    claimant = pb.Claimant(holder="benchmark", token=session, lease_ms=600_000)
    accepted = await state.AcceptRun(pb.AcceptRunRequest(tenant="default", run=run, claimant=claimant), timeout=None)
    trace = TraceBatch()
    for kind, name in ((STEP_KIND_MODEL, "model"), (STEP_KIND_TOOL, tool), (STEP_KIND_MODEL, "model")):
        node = blobs.make_node(b'j"%b"' % noise(200).encode())
        record = trace.records.add(output_ref=trace.blobs.add(ref=blobs.ref_of(node), node=node).ref)
        record.step.kind, record.step.name = kind, name
        record.step.start_time.GetCurrentTime()
    end = run_pb2.RUN_STATE_FAILED if number % 7 == 0 else run_pb2.RUN_STATE_SUCCEEDED
    commit = pb.CommitRequest(lease=accepted.claim.lease, number=1, release=pb.Release(state=end), tools=[tool])
    commit.trace, commit.traced_records = trace.SerializeToString(), len(trace.records)
    await state.Commit(commit, timeout=None)
