"""Calls the state service as a scheduler does, and moves its timers so that no test waits for one."""

import asyncio
import contextlib
import itertools
import uuid
from collections import Counter

import msgpack

from stepwell._wire import blobs
from stepwell._wire.ids import PARTITIONS, derive_run_id, partition_of
from stepwell.v1 import checkpoint_pb2 as checkpoints
from stepwell.v1 import cluster_pb2 as cluster
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as runs
from stepwell.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from stepwell.v1.cluster_pb2_grpc import ClusterServiceStub
from stepwell.v1.feed_pb2 import ReadFeedRequest
from stepwell.v1.feed_pb2_grpc import FeedServiceStub
from stepwell.v1.run_state_pb2_grpc import RunStateServiceStub
from stepwell.v1.scheduler_pb2 import ListRunsRequest, RingMember
from stepwell.v1.session_pb2 import ListSessionsRequest
from stepwell.v1.store_pb2_grpc import StoreServiceStub

TENANT = "acme"


def status(run):
    """Such as "QUEUED" or "PAUSED INTERRUPT", of a run or an event."""
    state = run_pb2.RunState.Name(run.state).removeprefix("RUN_STATE_")
    return f"{state} {run_pb2.RunReason.Name(run.reason).removeprefix('RUN_REASON_')}" if run.reason else state


def _state_and_reason(text):
    state, _, reason = text.partition(" ")
    return {"state": f"RUN_STATE_{state}", "reason": f"RUN_REASON_{reason or 'UNSPECIFIED'}"}


def claimant(holder="one", token=None, version="v1", lease_ms=600_000):
    return runs.Claimant(holder=holder, token=token or uuid.uuid4().hex, lease_ms=lease_ms, agent_version=version)


def blob(payload, *children):
    node = blobs.make_node(payload, [child.ref for child in children])
    return checkpoints.Blob(ref=blobs.ref_of(node), node=node)


def checkpoint(checkpoint_id, *values, namespace="", header=b"header", **fields):
    refs = b"".join(value.ref for value in values)
    return checkpoints.StoredCheckpoint(namespace=namespace, id=checkpoint_id, header=header, values=refs, **fields)


def token_event(text):
    return runs.StoredEvent(event=run_pb2.Event(kind=run_pb2.EVENT_KIND_TOKEN, text=text))


def session_ref(session="s", tenant=TENANT):
    return checkpoints.SessionRef(tenant=tenant, session_id=session)


def neighbours(count):
    """Ids of sessions that share a partition."""
    names = (f"n{number}" for number in itertools.count())
    return list(itertools.islice((name for name in names if partition_of(TENANT, name) == 0), count))


class Driver:
    def __init__(self, channel, redis):
        self.channel = channel
        self.redis = redis
        self.runs = RunStateServiceStub(channel.batched)
        self.checkpoints = CheckpointServiceStub(channel.batched)
        self.cluster = ClusterServiceStub(channel.batched)
        self.store = StoreServiceStub(channel.batched)
        self._feed = FeedServiceStub(channel.batched)
        self._numbers = Counter()

    async def submit(
        self, session="s", request=None, *, tenant=TENANT, if_busy="ENQUEUE", text="{}", user="ann", **fields
    ):
        run_id = derive_run_id(tenant, session, request or uuid.uuid4().hex)
        request = runs.AcceptRunRequest(
            tenant=tenant,
            run=run_pb2.Run(id=run_id, agent="support", session_id=session, user_id=user, priority=-3),
            spec=runs.RunSpec(input_json=text),
            fingerprint=text,
            if_busy=f"IF_BUSY_{if_busy}",
            **fields,
        )
        return await self.runs.AcceptRun(request)

    async def queued(self, *args, **fields):
        """The id of a new run that nobody has claimed."""
        return (await self.submit(*args, **fields)).run.id

    async def running(self, *args, **fields):
        """The lease of a new run that "one" holds."""
        response = await self.submit(*args, claimant=claimant(), **fields)
        assert response.HasField("claim")
        return response.claim.lease

    async def claim(self, run_id, tenant=TENANT, **fields):
        ref = runs.RunRef(tenant=tenant, run_id=run_id)
        response = await self.runs.ClaimRun(runs.ClaimRunRequest(run=ref, claimant=claimant(**fields)))
        return response.claim if response.HasField("claim") else None

    async def commit(self, lease, number=None, **fields):
        if number is None:
            self._numbers[name := lease.SerializeToString()] += 1
            number = self._numbers[name]
        return await self.runs.Commit(runs.CommitRequest(lease=lease, number=number, **fields))

    async def release(self, lease, to="SUCCEEDED", outcome=None, **fields):
        return await self.commit(lease, release=runs.Release(**_state_and_reason(to), outcome=outcome), **fields)

    async def read(self, run_id, tenant=TENANT, **fields):
        return await self.runs.ReadRun(runs.ReadRunRequest(run=runs.RunRef(tenant=tenant, run_id=run_id), **fields))

    async def run(self, run_id):
        return (await self.read(run_id)).run.run

    async def status(self, run_id):
        return status(await self.run(run_id))

    async def log(self, run_id, after=0):
        events = [stored.event for stored in (await self.read(run_id, after_sequence=after)).events]
        return [(event.sequence, event.text or status(event)) for event in events]

    async def stop(self, run_id, kind, tenant=TENANT):
        request = runs.StopRunRequest(run=runs.RunRef(tenant=tenant, run_id=run_id), stop=f"STOP_KIND_{kind}")
        return (await self.runs.StopRun(request)).run

    async def requeue(self, run_id, expected="PAUSED", tenant=TENANT, **fields):
        ref = runs.RunRef(tenant=tenant, run_id=run_id)
        request = runs.RequeueRunRequest(run=ref, **_state_and_reason(expected), **fields)
        return (await self.runs.RequeueRun(request)).run

    async def find_runs(self, tenant=TENANT, **fields):
        return await self.runs.FindRuns(runs.FindRunsRequest(tenant=tenant, filter=ListRunsRequest(**fields)))

    async def open(self, session="s", tenant=TENANT, **fields):
        request = checkpoints.OpenSessionRequest(session=session_ref(session, tenant), **fields)
        return (await self.checkpoints.OpenSession(request)).lease

    async def session(self, session="s", tenant=TENANT):
        request = checkpoints.ReadSessionRequest(session=session_ref(session, tenant))
        return (await self.checkpoints.ReadSession(request)).session

    async def set_attributes(self, session="s", **attributes):
        request = checkpoints.WriteAttributesRequest(session=session_ref(session), attributes=attributes)
        return (await self.checkpoints.WriteAttributes(request)).session

    async def list_checkpoints(self, session="s", tenant=TENANT, **fields):
        request = checkpoints.ListCheckpointsRequest(session=session_ref(session, tenant), **fields)
        return await self.checkpoints.ListCheckpoints(request)

    async def read_blobs(self, refs, session="s", tenant=TENANT):
        request = checkpoints.ReadBlobsRequest(session=session_ref(session, tenant), refs=refs)
        return {found.ref: found.node for found in (await self.checkpoints.ReadBlobs(request)).blobs}

    async def drop(self, lease, *dropped, keep=()):
        request = checkpoints.DropCheckpointsRequest(lease=lease, checkpoints=dropped, keep_refs=keep)
        await self.checkpoints.DropCheckpoints(request)

    async def condemn(self, session="s", tenant=TENANT):
        request = checkpoints.BeginDeletionRequest(session=session_ref(session, tenant))
        return (await self.checkpoints.BeginDeletion(request)).epoch

    async def erase(self, session="s", tenant=TENANT):
        await self.checkpoints.EraseSession(checkpoints.EraseSessionRequest(session=session_ref(session, tenant)))

    async def heartbeat(self, *leases, name="one", lease_ms=600_000, **fields):
        member = RingMember(name=name, **fields)
        return await self.cluster.Heartbeat(cluster.HeartbeatRequest(member=member, lease_ms=lease_ms, leases=leases))

    async def sweep(self, cursors=None, **fields):
        cursors = cursors or dict.fromkeys(range(PARTITIONS), 0)
        return await self.cluster.Sweep(cluster.SweepRequest(cursors=cursors, **fields))

    async def ready(self):
        return [ticket.run.run_id for ticket in (await self.sweep()).tickets]

    async def feed(self, acknowledged=None, reader="observer"):
        return await self._feed.ReadFeed(ReadFeedRequest(reader=reader, acknowledged=acknowledged))

    async def find_sessions(self, tenant=TENANT, only=None, **fields):
        request = checkpoints.FindSessionsRequest(tenant=tenant, filter=ListSessionsRequest(**fields), only=only)
        return await self.checkpoints.FindSessions(request)

    async def place(self, session="s", tenant=TENANT):
        request = checkpoints.LocateSessionsRequest(sessions=[session_ref(session, tenant)])
        (place,) = (await self.checkpoints.LocateSessions(request)).places
        return checkpoints.SessionPlace.Name(place).removeprefix("SESSION_PLACE_")

    def pass_time(self, seconds):
        for name in self.redis.keys("*:timers") + self.redis.keys("*:idle"):
            for member, _ in self.redis.zrange(name, 0, -1, withscores=True):
                self.redis.zadd(name, {member: -1000 * seconds}, xx=True, incr=True)
        for name in self.redis.keys("*}:session:*"):
            record = msgpack.unpackb(self.redis.get(name), raw=True)
            record |= {field: record[field] - seconds * 10**6 for field in (b"idle", b"discard") if field in record}
            self.redis.set(name, msgpack.packb(record, use_bin_type=False))
            prefix, _, tenant, id = name.rsplit(b":", 3)
            self.redis.zadd(prefix + b":changed", {b"session %b %b" % (tenant, id): 0})

    async def lapse(self):
        """Let every lease lapse, and sweep."""
        self.pass_time(601)
        return await self.sweep()

    @contextlib.asynccontextmanager
    async def subscribed(self, holder="one"):
        call = self.cluster.Subscribe(cluster.SubscribeRequest(holder=holder))
        try:
            assert await call.read() == cluster.SubscribeResponse()
            yield call
        finally:
            call.cancel()

    async def hints(self, *calls):
        """All that each subscription has been sent. Hints keep their order, so a new ticket marks the end."""
        marker = await self.queued(uuid.uuid4().hex)
        received = [cluster.SubscribeResponse() for _ in calls]
        async with asyncio.timeout(30):
            for call, hints in zip(calls, received, strict=True):
                while not hints.tickets or hints.tickets[-1].run.run_id != marker:
                    hints.MergeFrom(await call.read())
                del hints.tickets[-1]
        await self.stop(marker, "CANCEL")
        return received
