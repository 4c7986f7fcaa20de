"""Runs in a real state service, moved by hand as a scheduler would move them."""

import itertools
import uuid

from stepwell._wire.ids import derive_run_id
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as pb
from stepwell.v1.run_state_pb2_grpc import RunStateServiceStub


class HeldRun:
    def __init__(self, stub, claim):
        self.lease = claim.lease
        self.id = claim.lease.run_id
        self._stub = stub
        self._numbers = itertools.count(1)

    async def commit(self, **fields):
        return await self._stub.Commit(pb.CommitRequest(lease=self.lease, number=next(self._numbers), **fields))

    async def pause(self, reason):
        await self.commit(release=pb.Release(state=run_pb2.RUN_STATE_PAUSED, reason=reason))

    async def succeed(self):
        await self.commit(release=pb.Release(state=run_pb2.RUN_STATE_SUCCEEDED))

    async def read(self):
        ref = pb.RunRef(tenant=self.lease.tenant, run_id=self.id)
        return (await self._stub.ReadRun(pb.ReadRunRequest(run=ref))).run.run


async def hold_run(state_channel, session="s1", tenant="default"):
    stub, token = RunStateServiceStub(state_channel.batched), uuid.uuid4().hex
    request = pb.AcceptRunRequest(
        tenant=tenant,
        run=run_pb2.Run(id=derive_run_id(tenant, session, token), agent="agent", session_id=session),
        spec=pb.RunSpec(input_json="{}"),
        fingerprint=token,
        claimant=pb.Claimant(holder="test", token=token, lease_ms=120_000),
    )
    return HeldRun(stub, (await stub.AcceptRun(request)).claim)
