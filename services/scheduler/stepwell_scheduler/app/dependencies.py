"""What the protocols are given."""

import asyncio
from dataclasses import dataclass, field

from stepwell._serving.host import Host
from stepwell_scheduler.app.agents import Agents
from stepwell_scheduler.app.approvals import Approvals
from stepwell_scheduler.app.assistants.operations import Assistants
from stepwell_scheduler.app.authorization import Authorizer
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.importing.items import ItemImporter
from stepwell_scheduler.app.importing.threads import ThreadImporter
from stepwell_scheduler.app.runs import Runs
from stepwell_scheduler.app.sessions import Sessions
from stepwell_scheduler.app.sign_in import SignIn
from stepwell_scheduler.app.store import Items
from stepwell_scheduler.app.store_indexing import ItemIndexer
from stepwell_scheduler.app.thread_access import ThreadAccess
from stepwell_scheduler.app.users import Users
from stepwell_scheduler.cluster.routing import Router
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.runs.held_runs import HeldRuns


@dataclass(frozen=True, slots=True)
class ApiDependencies:
    """The operations that a scheduler offers its clients, and the parts that they are made of."""

    host: Host
    authorizer: Authorizer
    thread_access: ThreadAccess
    sign_in: SignIn | None
    """The project's own, if it has one."""
    runs: Runs
    sessions: Sessions
    users: Users
    approvals: Approvals
    agents: Agents
    assistants: Assistants
    thread_importer: ThreadImporter
    items: Items
    item_indexer: ItemIndexer
    item_importer: ItemImporter
    graphs: Graphs
    router: Router
    peers: Peers
    held: HeldRuns
    crons_changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Wakes this scheduler's `CronTicker`."""
