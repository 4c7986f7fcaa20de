"""SchedulerService."""

import contextlib
import json
import uuid
from collections.abc import AsyncIterator
from typing import TypeVar

from stepwell._auth.principal import Principal, Role
from stepwell._config import Settings
from stepwell._wire import ids, user_json
from stepwell.errors import InvalidArgument, UnknownAgent, WrongRunState
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as state
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.checkpoint_pb2 import ReadSessionRequest, SessionRef
from stepwell_scheduler.app.end_users.guard import EndUserGuard
from stepwell_scheduler.app.end_users.messages import check_answer
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.reader import UNDER_WAY, Reader
from stepwell_scheduler.app.recording import gather_recording
from stepwell_scheduler.app.submission import as_accept_request
from stepwell_scheduler.cluster.admission import Admission
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.engine.upgrades import check_compatible
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.runs.recovery import check_continuable
from stepwell_scheduler.storage.records import ROOT

_WithRun = TypeVar("_WithRun", pb.GetRunResponse, pb.WaitRunResponse)


class SchedulerServicer:
    def __init__(
        self,
        settings: Settings,
        peers: Peers,
        admission: Admission,
        membership: Membership,
        graphs: Graphs,
        reader: Reader,
    ) -> None:
        self._settings = settings
        self._peers = peers
        self._runs = peers.runs
        self._sessions = peers.checkpoints
        self._admission = admission
        self._membership = membership
        self._graphs = graphs
        self._reader = reader

    async def SubmitRun(
        self, request: pb.SubmitRunRequest, caller: Principal, extras: state.AcceptRunRequest | None = None
    ) -> pb.SubmitRunResponse:
        self._guard(caller).check_agent(request.agent)
        if request.agent not in self._graphs.agents:
            return await self._graphs.forward(request.agent, request, pb.SubmitRunResponse, caller)
        if request.input_json.strip() == "null":
            await self._check_null_input(request, caller)
        accept = as_accept_request(request, caller, self._settings)
        await self._guard(caller).screen_input(request.agent, accept.run.session_id, accept.spec)
        accept.only_same_agent = not self._guard(caller).grants.allows("switch_agents")
        if extras is not None:
            accept.MergeFrom(extras)
        return pb.SubmitRunResponse(run=await self._admission.accept(accept))

    async def GetRun(self, request: pb.GetRunRequest, caller: Principal) -> pb.GetRunResponse:
        run = await self._reader.get(_ref(request.run_id, caller))
        return await self._filter_output(pb.GetRunResponse(run=run), caller)

    async def ListRuns(self, request: pb.ListRunsRequest, caller: Principal) -> pb.ListRunsResponse:
        page = await self._runs.FindRuns(state.FindRunsRequest(tenant=caller.tenant, filter=request))
        return pb.ListRunsResponse(runs=page.runs, next_page_token=page.next_page_token)

    async def WaitRun(self, request: pb.WaitRunRequest, caller: Principal) -> pb.WaitRunResponse:
        run = await self._reader.wait(_ref(request.run_id, caller))
        return await self._filter_output(pb.WaitRunResponse(run=run), caller)

    def WatchRun(self, request: pb.WatchRunRequest, caller: Principal) -> AsyncIterator[pb.WatchRunResponse]:
        if caller.restricted:
            return self._watch_filtered(request, caller)
        return self._reader.watch(_ref(request.run_id, caller), request.after_sequence)

    async def ResumeRun(
        self, request: pb.ResumeRunRequest, caller: Principal, amendment: state.Amendment | None = None
    ) -> pb.ResumeRunResponse:
        ref = _ref(request.run_id, caller)
        found = await self._runs.ReadRun(state.ReadRunRequest(run=ref, with_spec=True))
        run = found.run.run
        if run.agent not in self._graphs.agents:
            return await self._graphs.forward(run.agent, request, pb.ResumeRunResponse, caller)
        requeue = _requeue(ref, run_pb2.RUN_STATE_PAUSED, request.request_id, request.segment or run.segment, amendment)
        # Anything else is state's to refuse, or to recognise as a repeat.
        if (run.state, run.segment) == (requeue.state, requeue.segment):
            requeue.answers.extend(_answers(request, found.run))
            if not self._guard(caller).grants.allows("write_state"):
                for one in requeue.answers:
                    check_answer(json.loads(one.interrupt.value_json), json.loads(one.answer_json))
            await self._check_compatible(ref, found)
        elif not request.segment:
            requeue.segment = -1
        return pb.ResumeRunResponse(run=(await self._runs.RequeueRun(requeue)).run)

    async def RetryRun(
        self, request: pb.RetryRunRequest, caller: Principal, amendment: state.Amendment | None = None
    ) -> pb.RetryRunResponse:
        ref = _ref(request.run_id, caller)
        found = await self._runs.ReadRun(state.ReadRunRequest(run=ref, with_spec=True))
        run = found.run.run
        if run.agent not in self._graphs.agents:
            return await self._graphs.forward(run.agent, request, pb.RetryRunResponse, caller)
        if run.state == run_pb2.RUN_STATE_FAILED:
            await self._check_compatible(ref, found)
        requeue = _requeue(ref, run_pb2.RUN_STATE_FAILED, request.request_id, run.segment, amendment)
        return pb.RetryRunResponse(run=(await self._runs.RequeueRun(requeue)).run)

    async def CancelRun(
        self, request: pb.CancelRunRequest, caller: Principal, segment: int = 0
    ) -> pb.CancelRunResponse:
        stop = state.StopRunRequest(run=_ref(request.run_id, caller), stop=state.STOP_KIND_CANCEL, segment=segment)
        return pb.CancelRunResponse(run=(await self._runs.StopRun(stop)).run)

    async def PauseRun(self, request: pb.PauseRunRequest, caller: Principal) -> pb.PauseRunResponse:
        stop = state.StopRunRequest(run=_ref(request.run_id, caller), stop=state.STOP_KIND_PAUSE)
        run = (await self._runs.StopRun(stop)).run
        if run.state not in (*UNDER_WAY, run_pb2.RUN_STATE_PAUSED):
            raise WrongRunState(f"run {run.id} has ended, so it cannot be paused")
        return pb.PauseRunResponse(run=run)

    async def GetRecording(self, request: pb.GetRecordingRequest, caller: Principal) -> pb.GetRecordingResponse:
        run = await self._reader.get(_ref(request.run_id, caller))
        if run.agent not in self._graphs.agents:
            return await self._graphs.forward(run.agent, request, pb.GetRecordingResponse, caller)
        recording = await gather_recording(caller.tenant, run, self._peers, self._graphs)
        return pb.GetRecordingResponse(recording=recording.SerializeToString())

    async def GetRing(self, request: pb.GetRingRequest, caller: Principal) -> pb.GetRingResponse:
        ring = await self._membership.refresh()
        if not caller.has(Role.OPERATOR):
            agents = {name: version for member in ring.members for name, version in member.agents.items()}
            offered = {name: agents[name] for name in filter(self._guard(caller).may_run, agents)}
            return pb.GetRingResponse(members=[pb.RingMember(agents=offered)])
        response = pb.GetRingResponse(members=ring.members)
        for member in response.members:
            member.partitions[:] = ring.partitions(member.name)
        if request.session_id:
            response.session_owner = ring.owner(ids.partition_of(caller.tenant, request.session_id))
        return response

    def _guard(self, caller: Principal) -> EndUserGuard:
        return EndUserGuard(caller, self._graphs, self._peers)

    async def _filter_output(self, response: _WithRun, caller: Principal) -> _WithRun:
        run = response.run
        if not (caller.restricted and run.HasField("output_json")):
            return response
        if run.agent in self._graphs.agents:
            view = await self._guard(caller).view_of_run(run)
            run.output_json = view.values(json.loads(run.output_json)).decode()
        else:
            there = await self._graphs.forward(run.agent, pb.GetRunRequest(run_id=run.id), pb.GetRunResponse, caller)
            run.ClearField("output_json")
            if there.run.segment == run.segment and there.run.HasField("output_json"):
                run.output_json = there.run.output_json
        return response

    async def _watch_filtered(
        self, request: pb.WatchRunRequest, caller: Principal
    ) -> AsyncIterator[pb.WatchRunResponse]:
        ref = _ref(request.run_id, caller)
        run = (await self._runs.ReadRun(state.ReadRunRequest(run=ref))).run.run
        if run.agent not in self._graphs.agents:
            with contextlib.suppress(UnknownAgent):
                async for response in self._graphs.forward_stream(run.agent, request, pb.WatchRunResponse, caller):
                    yield response
                return
        view = await self._guard(caller).view_of_run(run)
        async with contextlib.aclosing(self._reader.watch(ref, request.after_sequence)) as responses:
            async for whole in responses:
                shown = pb.WatchRunResponse(events=view.events(whole.events))
                if whole.HasField("run"):
                    shown.run.CopyFrom(whole.run)
                if shown.run.HasField("output_json"):
                    shown.run.output_json = view.values(json.loads(shown.run.output_json)).decode()
                if shown.events or shown.HasField("run"):
                    yield shown

    async def _check_null_input(self, request: pb.SubmitRunRequest, caller: Principal) -> None:
        """Here as well as in the run, since accepting it would end the chance to retry the run before."""
        checkpoints = await self._graphs.saver(caller.tenant).checkpoints_of(
            ids.check_id("the session", request.session_id)
        )
        if caller.end_user:
            own = SessionRef(tenant=caller.tenant, session_id=request.session_id, only_user_id=caller.end_user)
            await self._sessions.ReadSession(ReadSessionRequest(session=own))
        record = await checkpoints.get(ROOT)
        if record is None or record.run_id != ids.derive_run_id(caller.tenant, request.session_id, request.request_id):
            await check_continuable(checkpoints)

    async def _check_compatible(self, ref: state.RunRef, found: state.ReadRunResponse) -> None:
        stored, saver = found.run, self._graphs.saver(ref.tenant)
        if stored.checkpoint_id:
            agent, checkpoints = (
                self._graphs.agents[stored.run.agent],
                await saver.checkpoints_of(stored.run.session_id),
            )
            await self._graphs.verify(
                saver,
                stored.run,
                found.spec,
                lambda graph: check_compatible(agent, graph, checkpoints, stored, stored.run.agent_version),
            )


def _ref(run_id: str, caller: Principal) -> state.RunRef:
    return state.RunRef(tenant=caller.tenant, run_id=ids.parse_run_id(run_id))


def _requeue(
    ref: state.RunRef, was: run_pb2.RunState.ValueType, request_id: str, segment: int, amendment: state.Amendment | None
) -> state.RequeueRunRequest:
    request_id = ids.check_id("the request id", request_id) or uuid.uuid4().hex
    return state.RequeueRunRequest(run=ref, state=was, segment=segment, request_id=request_id, amendment=amendment)


def _answers(request: pb.ResumeRunRequest, run: state.StoredRun) -> list[state.Question]:
    questions = {question.interrupt.id: question for question in run.questions}
    answers, listed = dict(request.answers_json), ", ".join(questions)
    if (answers or request.HasField("value_json")) and not questions:
        raise InvalidArgument(f"run {run.run.id} has asked no question; resume it without an answer")
    if request.HasField("value_json"):
        if answers or len(questions) > 1:
            raise InvalidArgument(f"run {run.run.id} needs its answers by interrupt id alone; its ids are: {listed}")
        answers = dict.fromkeys(questions, request.value_json)
    for id, text in answers.items():
        if id not in questions:
            raise InvalidArgument(f"run {run.run.id} has no interrupt {id!r:.80}; its ids are: {listed}")
        user_json.parse("the answer", text)
        questions[id].answer_json = text.removeprefix("\ufeff")
    return [questions[id] for id in answers]
