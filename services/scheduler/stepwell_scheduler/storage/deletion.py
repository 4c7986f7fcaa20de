"""Deletes a session from every service."""

from stepwell.v1 import checkpoint_pb2 as pb
from stepwell.v1.feed_pb2 import ForgetTracesRequest
from stepwell.v1.journal_pb2 import ForgetJournalRequest
from stepwell_scheduler.peers import Peers


async def delete_session(peers: Peers, session: pb.SessionRef) -> None:
    """State goes last: until then it reports the session to sweeps, which finish a deletion that was cut off."""
    if epoch := (await peers.checkpoints.BeginDeletion(pb.BeginDeletionRequest(session=session))).epoch:
        fence = pb.Lease(tenant=session.tenant, session_id=session.session_id, epoch=epoch)
        await peers.journal.ForgetJournal(ForgetJournalRequest(lease=fence))
        await peers.traces.ForgetTraces(ForgetTracesRequest(session=session))
        await peers.checkpoints.EraseSession(pb.EraseSessionRequest(session=session))
