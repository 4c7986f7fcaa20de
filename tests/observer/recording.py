"""The two sides of a trace: writing it as a scheduler does, and reading it from the observer or from its tables."""

import json

import grpc
from sqlalchemy import select

from stepwell._wire import blobs
from stepwell._wire.status import from_rpc_error
from stepwell.v1.checkpoint_pb2 import Blob
from stepwell.v1.feed_pb2 import TraceBatch, TraceRecord
from stepwell.v1.trace_pb2 import GetTraceRequest, Step
from stepwell.v1.trace_pb2_grpc import TraceServiceStub
from stepwell_observer.tables import CONTENT, RECORDS, SESSION_USAGE
from tests.support.sql import connected
from tests.support.waiting import eventually


class Recorder:
    """Writes a session's trace records as a scheduler does, sending each blob once."""

    def __init__(self):
        self.nodes = {}
        self._sent = set()

    def put(self, value):
        if isinstance(value, list):
            return blobs.put_list([self.put(item) for item in value], self._keep)
        return self._keep(blobs.make_node(b"j" + json.dumps(value).encode()))

    def step(self, name, input, *output):
        return TraceRecord(step=Step(name=name), input_ref=self.put(input), output_ref=b"".join(map(self.put, output)))

    async def commit(self, run, *steps, **batch):
        new = [Blob(ref=ref, node=node) for ref, node in self.nodes.items() if ref not in self._sent]
        self._sent.update(self.nodes)
        await run.commit(
            trace=TraceBatch(records=steps, blobs=new, **batch).SerializeToString(), traced_records=len(steps)
        )

    def _keep(self, node):
        self.nodes[blobs.ref_of(node)] = node
        return blobs.ref_of(node)


async def page(observer, run_id, token="", **fields):
    try:
        return await TraceServiceStub(observer.direct).GetTrace(
            GetTraceRequest(run_id=run_id, page_token=token, **fields)
        )
    except grpc.RpcError as error:
        raise from_rpc_error(error, "the observer") from None


async def whole(observer, run, missing=0):
    async def caught_up():
        first = await page(observer, run.id)
        return first.missing_steps == missing and first

    return await eventually(caught_up)


def stored_rows(database_url, *tables):
    """Every row of some tables. By default they are those that hold anything of a session."""
    with connected(database_url) as connection:
        queries = (select(table).order_by(*table.primary_key) for table in tables or (RECORDS, CONTENT, SESSION_USAGE))
        return [row for query in queries for row in connection.execute(query)]
