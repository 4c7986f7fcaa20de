"""Prunes an idle session down to its latest state, when a client asks or when its TTL says so."""

import asyncio
import contextlib
import random

import structlog

from stepwell.errors import LeaseLost, SessionBusy, SessionNotFound, Unavailable
from stepwell.v1 import checkpoint_pb2 as pb
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.checkpoints import CheckpointWriter
from stepwell_scheduler.storage.committer import CommitTimer
from stepwell_scheduler.storage.import_marks import check_whole
from stepwell_scheduler.storage.pruning import prune
from stepwell_scheduler.storage.session_cache import SessionCache

log = structlog.get_logger()

_PRUNED_AT_ONCE = 4


class SessionPruner:
    """Prunes sessions under a lease of its own, which a run that comes meanwhile takes away. It needs no graph."""

    def __init__(self, peers: Peers, timer: CommitTimer) -> None:
        self._peers = peers
        self._sessions = peers.checkpoints
        self._timer = timer

    async def prune(self, session: pb.SessionRef, *, only_if_due: bool = False) -> int:
        """Say how many checkpoints were dropped."""
        # Taking the lease would cut an import off.
        found = await self._sessions.ReadSession(pb.ReadSessionRequest(session=session))
        check_whole(session.session_id, found.session.attributes)
        begun = await self._sessions.BeginPruning(pb.BeginPruningRequest(session=session, only_if_due=only_if_due))
        if not begun.HasField("lease"):
            return 0
        writer = CheckpointWriter(begun.lease, self._peers, self._timer, SessionCache())
        try:
            dropped = await prune(writer, 1, set(begun.spared_run_ids))
            await self._sessions.FinishPruning(pb.FinishPruningRequest(lease=begun.lease))
        except LeaseLost:
            raise SessionBusy(f"session {session.session_id!r} was used while it was being pruned; try again") from None
        return dropped

    async def sweep(self, limit: int) -> None:
        """Prune the sessions that their TTLs have made due."""
        due = list((await self._sessions.FindSessionsToPrune(pb.FindSessionsToPruneRequest(limit=limit))).sessions)
        # So that schedulers seldom want the same ones.
        random.shuffle(due)
        for start in range(0, len(due), _PRUNED_AT_ONCE):
            await asyncio.gather(*map(self._prune_if_due, due[start : start + _PRUNED_AT_ONCE]))

    async def _prune_if_due(self, session: pb.SessionRef) -> None:
        try:
            with contextlib.suppress(SessionBusy, SessionNotFound):
                await self.prune(session, only_if_due=True)
        except Unavailable:
            raise
        except Exception:
            log.exception("could not prune a session", tenant=session.tenant, session=session.session_id)
