"""Puts the tool gateway together."""

from stepwell._serving.database import Database
from stepwell._serving.host import Host
from stepwell.v1 import journal_pb2, tool_pb2
from stepwell.v1.run_state_pb2_grpc import RunStateServiceStub
from stepwell_toolgateway.journal import Journal
from stepwell_toolgateway.keys import Key
from stepwell_toolgateway.outbox import SWEEP_SECONDS, Outbox
from stepwell_toolgateway.servicers import JournalServicer, ToolServicer
from stepwell_toolgateway.waker import Waker


async def setup(host: Host) -> None:
    database = await Database.open(host, "toolgateway", Key)
    runs = RunStateServiceStub(host.connect("state").batched)
    journal = Journal(database)
    outbox = Outbox(database, host.tasks, {"wake": Waker(journal, runs).wake})
    host.serve(journal_pb2.DESCRIPTOR, "JournalService", JournalServicer(journal, outbox, host.tasks), internal=True)
    host.serve(tool_pb2.DESCRIPTOR, "ToolService", ToolServicer(journal, outbox, runs))
    host.tasks.repeat(outbox.sweep, SWEEP_SECONDS)
