"""Finds the version of its agent whose graph reads and edits a session."""

import contextlib

from stepwell.errors import RunNotFound
from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef
from stepwell.v1.session_pb2 import Session
from stepwell_scheduler.cluster.routing import Router
from stepwell_scheduler.peers import Peers

_CANNOT_GO_ON = (run_pb2.RUN_STATE_SUCCEEDED, run_pb2.RUN_STATE_CANCELLED)


def version_to_continue(run: run_pb2.Run, agent: str) -> str:
    """Give the version of a session's newest run if this agent can go on with it, and "" for the current one."""
    return run.agent_version if run.agent == agent and run.state not in _CANNOT_GO_ON else ""


async def version_elsewhere(tenant: str, session: Session, router: Router, peers: Peers) -> str | None:
    """Give the version to pass a call about a session on to, or None if this scheduler has the right graph.

    That is the graph which works on the session next: its run's if that can go on, or else the current one.
    """
    agent, pinned = session.agent, ""
    if router.has_other_versions(agent) and (run_id := session.active_run_id or session.last_run_id):
        with contextlib.suppress(RunNotFound):
            run = (await peers.runs.ReadRun(ReadRunRequest(run=RunRef(tenant=tenant, run_id=run_id)))).run.run
            pinned = version_to_continue(run, agent)
    return None if not agent or router.has_graph_for(agent, pinned) else router.version_for(agent, pinned)
