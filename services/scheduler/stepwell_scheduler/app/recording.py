"""Gathers a run's recording from its checkpoints and its trace."""

import json
from typing import Any

from langgraph.channels import DeltaChannel

from stepwell.errors import NotReplayable
from stepwell.v1.checkpoint_pb2 import StoredCheckpoint
from stepwell.v1.feed_pb2 import ReadExchangesRequest
from stepwell.v1.journal_pb2 import ReadCatalogRequest
from stepwell.v1.recording_pb2 import Recording
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.saver import address
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.policies.tracing.exchanges import RECORDING_FORMAT, ExchangeRecorder
from stepwell_scheduler.storage import attributes
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.records import ROOT, read_header
from stepwell_scheduler.storage.values import pack

STEERED = "steered"
"""Among the labels of a segment that came with a command's update or goto."""


async def gather_recording(tenant: str, run: Run, peers: Peers, graphs: Graphs) -> Recording:
    ref = RunRef(tenant=tenant, run_id=run.id)
    found = await peers.runs.ReadRun(ReadRunRequest(run=ref, with_labels=True, with_spec=True))
    if any(STEERED in json.loads(text) for text in found.labels_json.values()):
        raise NotReplayable(f"run {run.id} was steered by a command's update or goto, which a recording does not hold")
    saver = graphs.saver(tenant)
    checkpoints = await saver.checkpoints_of(run.session_id)
    first = await _input_checkpoint(checkpoints, run)

    async def read(graph: Graph) -> bytes:
        config = address(checkpoints, ROOT, first.id)
        stored: Any = await saver.aget_tuple(config)
        # Such a channel's value is spread over the checkpoint's ancestors.
        for name, value in _as_dict((await graph.aget_state(config)).values).items():
            if isinstance(graph.channels.get(name), DeltaChannel):
                stored.checkpoint["channel_values"][name] = compat.DeltaSnapshot(value)
        return pack([stored.checkpoint, stored.metadata])

    trace = await peers.traces.ReadExchanges(ReadExchangesRequest(run=ref))
    # A run with no call has no step to show how it was traced, but a replay needs its context and its answers too.
    if not (trace.exchanges or ExchangeRecorder.applies_to(graphs.agents[run.agent].spec, graphs.settings)):
        raise NotReplayable(
            f'run {run.id} was traced without its whole content; a replay needs traces.content = "full"'
        )
    return Recording(
        format=RECORDING_FORMAT,
        run=run,
        checkpoint=await graphs.use("threads.read", saver, run, found.spec, read),
        attributes=await attributes.as_of(checkpoints, first),
        exchanges=trace.exchanges,
        blobs=trace.blobs,
        tools=(await peers.journal.ReadCatalog(ReadCatalogRequest(tenant=tenant))).tools,
    )


async def _input_checkpoint(checkpoints: CheckpointReader, run: Run) -> StoredCheckpoint:
    async for record in checkpoints.scan(ROOT):
        if record.run_id == run.id and read_header(record).metadata["source"] == "input":
            return record
    raise NotReplayable(
        f"run {run.id} has no checkpoint that holds its input: it had none or stopped before its first, "
        "or retention.session_size or a rollback has dropped it"
    )


def _as_dict(values: Any) -> dict[str, Any]:
    return values if isinstance(values, dict) else {}
