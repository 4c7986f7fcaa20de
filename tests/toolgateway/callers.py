"""A scheduler's side of the journal, and a person's."""

import uuid

import grpc

from stepwell._wire.ids import derive_run_id
from stepwell._wire.status import from_rpc_error
from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell.v1.checkpoint_pb2 import Lease, SessionRef
from stepwell.v1.journal_pb2_grpc import JournalServiceStub
from stepwell.v1.tool_pb2_grpc import ToolServiceStub


def lease_for(session, tenant="default", run="first", epoch=1):
    return Lease(tenant=tenant, session_id=session, epoch=epoch, run_id=derive_run_id(tenant, session, run))


def state_of(call):
    return tool_pb2.ToolCallState.Name(call.state).removeprefix("TOOL_CALL_STATE_")


class Caller:
    """One holder of a lease, on one visit to each task."""

    def __init__(self, channel, lease):
        self.lease = lease
        self.outcome = None
        self._channel = channel
        self._journal = JournalServiceStub(channel.batched)
        self._tools = ToolServiceStub(channel.direct)
        self._visit = uuid.uuid4().hex
        self._tokens = {}

    async def successor(self, **fields):
        lease = Lease()
        lease.CopyFrom(self.lease)
        lease.epoch += 1
        await self._journal.RaiseFence(pb.RaiseFenceRequest(lease=lease, **fields))
        return Caller(self._channel, lease)

    async def begin(self, call="a", effect="write", task="task", token=None, **fields):
        token = token or uuid.uuid4().hex
        reply = await self._journal.BeginCall(
            pb.BeginCallRequest(
                lease=self.lease,
                call=tool_pb2.ToolCall(
                    id=call, tool="refund", arguments_json='{"order":7}', effect=f"TOOL_EFFECT_{effect.upper()}"
                ),
                origin=pb.CallOrigin(task_id=task, checkpoint_id="checkpoint"),
                token=token,
                visit=self._visit,
                **fields,
            )
        )
        self.outcome = reply.outcome
        if reply.verdict == pb.CALL_VERDICT_RUN:
            self._tokens[call] = token
        return pb.CallVerdict.Name(reply.verdict).removeprefix("CALL_VERDICT_")

    async def finish(self, call="a", state="FINISHED", **outcome):
        await self._journal.FinishCall(
            pb.FinishCallRequest(
                lease=self.lease,
                call_id=call,
                token=self._tokens[call],
                state=f"TOOL_CALL_STATE_{state}",
                outcome=pb.CallOutcome(**outcome),
            )
        )

    async def entries(self, **options):
        session = SessionRef(tenant=self.lease.tenant, session_id=self.lease.session_id)
        return list((await self._journal.ReadJournal(pb.ReadJournalRequest(session=session, **options))).entries)

    async def states(self):
        return {entry.call.id: state_of(entry.call) for entry in await self.entries()}

    async def forget(self):
        await self._journal.ForgetJournal(pb.ForgetJournalRequest(lease=self.lease))

    async def listed(self):
        request = tool_pb2.ListToolCallsRequest(run_id=self.lease.run_id)
        return list((await _public(self._tools.ListToolCalls(request))).calls)

    async def settle(self, call="a", **verdict):
        request = tool_pb2.SettleToolCallRequest(run_id=self.lease.run_id, call_id=call, **verdict)
        return state_of((await _public(self._tools.SettleToolCall(request))).call)


async def _public(call):
    try:
        return await call
    except grpc.RpcError as error:
        raise from_rpc_error(error, "the gateway") from None
