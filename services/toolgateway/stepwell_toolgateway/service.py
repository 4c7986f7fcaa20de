"""Puts the tool gateway together."""

from stepwell._archive import mover
from stepwell._archive.archive import Archive
from stepwell._archive.keys import ArchiveKey
from stepwell._redis.database import Database
from stepwell._redis.migration import migrate
from stepwell._serving.host import Host
from stepwell._serving.scrape import read_at_each_scrape
from stepwell._sql.database import SqlDatabase
from stepwell.v1 import journal_pb2, tool_pb2
from stepwell.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from stepwell.v1.run_state_pb2_grpc import RunStateServiceStub
from stepwell_toolgateway.admission import CallAdmission
from stepwell_toolgateway.approvals import EXPIRY_SECONDS, Approvals, void_decision
from stepwell_toolgateway.executor import HostedToolExecutor
from stepwell_toolgateway.hosted.catalog import Catalog
from stepwell_toolgateway.journal import Journal
from stepwell_toolgateway.journal_servicer import JournalServicer
from stepwell_toolgateway.keys import Key
from stepwell_toolgateway.metrics import measure_limiters
from stepwell_toolgateway.migration import migrate_from_format_1
from stepwell_toolgateway.outbox import SWEEP_SECONDS, Outbox
from stepwell_toolgateway.router import JournalRouter
from stepwell_toolgateway.tables import ARCHIVE
from stepwell_toolgateway.tool_servicer import ToolServicer
from stepwell_toolgateway.waker import RunWaker


async def setup(host: Host) -> None:
    database, state = await Database.open(host, "toolgateway", Key, ArchiveKey), host.connect("state").batched
    archive = Archive(database, await SqlDatabase.open(host, "toolgateway", required=not database.is_ready), ARCHIVE)
    await archive.start(host.tasks)
    await migrate(database, lambda: migrate_from_format_1(database))
    runs, hot = RunStateServiceStub(state), host.settings.retention.hot
    router = JournalRouter(archive, runs, CheckpointServiceStub(state), hot)
    journal = Journal(router)
    outbox = Outbox(database, host.tasks, {"wake": RunWaker(journal, runs).wake})
    admission = CallAdmission(host, database, journal, outbox, await Catalog.open(host, database))
    executor, approvals = HostedToolExecutor(admission, host.tasks), Approvals(router, outbox, runs)
    host.serve(journal_pb2.DESCRIPTOR, "JournalService", JournalServicer(admission, executor), internal=True)
    host.serve(
        tool_pb2.DESCRIPTOR, "ToolService", ToolServicer(admission, executor, approvals, runs, host.settings.end_users)
    )
    read_at_each_scrape(host, lambda: measure_limiters(admission))
    paced = database.activity.paced
    host.tasks.repeat(paced(outbox.sweep), SWEEP_SECONDS)
    host.tasks.repeat(paced(approvals.expire), EXPIRY_SECONDS)
    journals = mover.Mover(archive, hot, router.delays_of)
    host.tasks.repeat(paced(lambda: journals.sweep_if_due(void=void_decision())), mover.PAUSE_SECONDS)

    async def drain() -> None:
        # Under load, a gateway that took new calls would never be idle, and would cut off the last of them.
        host.stop_accepting(host.settings.scheduler.grace)
        await executor.drain(host.settings.scheduler.grace)

    host.drains.append(drain)
