"""Submits, reads, continues and stops runs."""

import contextlib
import functools
import json
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import NamedTuple

from stepwell._auth.principal import Principal
from stepwell._config import Settings
from stepwell._wire import ids, user_json
from stepwell.errors import InvalidArgument, PermissionDenied, UnknownAgent, WrongRunState
from stepwell.v1 import run_pb2
from stepwell.v1 import run_state_pb2 as state
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.assistant_pb2 import Assistant
from stepwell.v1.checkpoint_pb2 import ReadSessionRequest, SessionRef
from stepwell.v1.cluster_pb2 import StopOrder
from stepwell.v1.run_pb2 import Run
from stepwell_scheduler.app.assistants.operations import Assistants
from stepwell_scheduler.app.end_users.guard import EndUserGuard
from stepwell_scheduler.app.end_users.messages import check_answer
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.reader import UNDER_WAY, RunReader
from stepwell_scheduler.app.recording import gather_recording
from stepwell_scheduler.app.rollback import Rollback
from stepwell_scheduler.app.submission import as_accept_request
from stepwell_scheduler.app.thread_access import ThreadAccess
from stepwell_scheduler.cluster.admission import Admission
from stepwell_scheduler.cluster.routing import Router
from stepwell_scheduler.engine.upgrades import check_compatible
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.runs.held_runs import HeldRuns
from stepwell_scheduler.runs.recovery import check_continuable
from stepwell_scheduler.runs.steering.inputs import check_steer
from stepwell_scheduler.storage.records import ROOT

Batch = list[Callable[[], Awaitable[Run]]]
"""Runs that have been checked and not yet stored. Calling one stores it."""


class TurnOptions(NamedTuple):
    """What a run that stands for a turn of a thread has beyond a plain one. It supersedes the run that has paused."""

    turn: state.Turn
    labels_json: str
    ephemeral: bool
    """Its session is deleted when it ends."""
    assistant: Assistant | None = None
    """The request's assistant, if it has been resolved for this caller already."""


class Runs:
    """The operations on runs. Each takes a public request whose role, rate and ownership have been checked."""

    def __init__(
        self,
        settings: Settings,
        peers: Peers,
        admission: Admission,
        router: Router,
        graphs: Graphs,
        reader: RunReader,
        threads: ThreadAccess,
        assistants: Assistants,
        held: HeldRuns,
    ) -> None:
        self._held = held
        self._threads = threads
        self._settings = settings
        self._peers = peers
        self._runs = peers.runs
        self._sessions = peers.checkpoints
        self._admission = admission
        self._router = router
        self._graphs = graphs
        self._reader = reader
        self._assistants = assistants
        self._rollback = Rollback(peers, graphs, reader)

    async def submit(
        self,
        request: pb.SubmitRunRequest,
        caller: Principal,
        turn: TurnOptions | None = None,
        batch: Batch | None = None,
    ) -> Run:
        """With a `batch`, the run is only checked and added to that, and the result is blank."""
        store = await self._check_submission(request, caller, turn)
        if batch is None:
            return await store()
        batch.append(store)
        return Run()

    async def _check_submission(
        self, request: pb.SubmitRunRequest, caller: Principal, turn: TurnOptions | None
    ) -> Callable[[], Awaitable[Run]]:
        if request.durability not in pb.Durability.values():
            raise InvalidArgument(f"durability is {request.durability}; choose from: sync, async, exit")
        guard = self._guard(caller)
        assistant = (turn and turn.assistant) or await self._assistants.named_by(request, caller)
        if request.settings_run_id:
            await self._copy_settings(request, assistant.agent, caller)
        if assistant.agent not in self._graphs.agents:
            await self._router.require(assistant.agent)
            return functools.partial(self._submit_elsewhere, assistant.agent, request, caller)
        if request.input_json.strip() == "null":
            await self._check_null_input(request, caller)
        accept = as_accept_request(request, caller, self._settings, assistant)
        await guard.screen_input(assistant.agent, accept.run.session_id, accept.spec)
        if accept.spec.steers:
            check = functools.partial(check_steer, json.loads(accept.spec.input_json))
            await self._graphs.verify(self._graphs.saver(caller.tenant), accept.run, accept.spec, check)
        accept.only_same_agent = not guard.grants.allows("switch_agents")
        accept.spec.durability = request.durability
        if turn is not None:
            accept.spec.turn.CopyFrom(turn.turn)
            accept.labels_json, accept.ephemeral = turn.labels_json, turn.ephemeral
            # A steer throws no work away, so it waits for a paused run to be resumed.
            accept.supersedes = not accept.spec.steers
        return functools.partial(self._admission.accept, accept)

    async def _copy_settings(self, request: pb.SubmitRunRequest, agent: str, caller: Principal) -> None:
        # A backend may have given the earlier run what its user must not have for another.
        if caller.end_user:
            raise PermissionDenied("an end user cannot take the context and the config of an earlier run")
        earlier = await self._runs.ReadRun(
            state.ReadRunRequest(run=_ref(request.settings_run_id, caller), with_spec=True)
        )
        if earlier.run.run.agent != agent:
            raise InvalidArgument(f"run {earlier.run.run.id} is not of {agent!r}; name a run of that agent")
        if earlier.run.run.state != run_pb2.RUN_STATE_FAILED:
            raise WrongRunState(f"run {earlier.run.run.id} has not failed; give the context and the config themselves")
        if earlier.spec.HasField("context_json") and not request.HasField("context_json"):
            request.context_json = earlier.spec.context_json
        if earlier.spec.HasField("config_json") and not request.HasField("config_json"):
            request.config_json = earlier.spec.config_json

    async def _submit_elsewhere(self, agent: str, request: pb.SubmitRunRequest, caller: Principal) -> Run:
        return (await self._router.forward(agent, request, pb.SubmitRunResponse, caller)).run

    async def get(self, request: pb.GetRunRequest, caller: Principal) -> Run:
        return await self._filter_output(await self._reader.get(_ref(request.run_id, caller)), caller)

    async def search(self, request: pb.ListRunsRequest, caller: Principal) -> pb.ListRunsResponse:
        page = await self._runs.FindRuns(state.FindRunsRequest(tenant=caller.tenant, filter=request))
        runs = page.runs if request.session_id else await self._threads.readable(caller, page.runs)
        return pb.ListRunsResponse(runs=runs, next_page_token=page.next_page_token, count=page.count)

    async def wait(self, request: pb.WaitRunRequest, caller: Principal) -> Run:
        return await self._filter_output(await self._reader.wait(_ref(request.run_id, caller)), caller)

    def watch(self, request: pb.WatchRunRequest, caller: Principal) -> AsyncGenerator[pb.WatchRunResponse, None]:
        if caller.restricted:
            return self._watch_filtered(request, caller)
        return self._reader.watch(_ref(request.run_id, caller), request.after_sequence)

    async def resume(
        self, request: pb.ResumeRunRequest, caller: Principal, amendment: state.Amendment | None = None
    ) -> Run:
        ref = _ref(request.run_id, caller)
        found = await self._runs.ReadRun(state.ReadRunRequest(run=ref, with_spec=True))
        run = found.run.run
        if self._must_forward(run, amendment):
            return (await self._router.forward(run.agent, request, pb.ResumeRunResponse, caller, run.agent_version)).run
        amendment = amendment or await self._threads.amendment(request, found, caller)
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
        return (await self._runs.RequeueRun(requeue)).run

    async def retry(
        self, request: pb.RetryRunRequest, caller: Principal, amendment: state.Amendment | None = None
    ) -> Run:
        ref = _ref(request.run_id, caller)
        found = await self._runs.ReadRun(state.ReadRunRequest(run=ref, with_spec=True))
        run = found.run.run
        if self._must_forward(run, amendment):
            return (await self._router.forward(run.agent, request, pb.RetryRunResponse, caller, run.agent_version)).run
        if run.state == run_pb2.RUN_STATE_FAILED:
            await self._check_compatible(ref, found)
        amendment = amendment or await self._threads.amendment(request, found, caller)
        requeue = _requeue(ref, run_pb2.RUN_STATE_FAILED, request.request_id, run.segment, amendment)
        return (await self._runs.RequeueRun(requeue)).run

    async def cancel(self, request: pb.CancelRunRequest, caller: Principal, segment: int = 0) -> Run:
        """With a `segment`, the run is left alone if it has gone on to another."""
        run = await self.begin_cancel(request, caller, segment)
        return await self.finish_rollback(run.id, caller) if request.rollback else run

    async def begin_cancel(self, request: pb.CancelRunRequest, caller: Principal, segment: int = 0) -> Run:
        """Record a cancel. A rollback then needs `finish_rollback`."""
        ref = _ref(request.run_id, caller)
        stop = state.StopRunRequest(run=ref, stop=state.STOP_KIND_CANCEL, segment=segment, undo=request.rollback)
        stopped = await self._runs.StopRun(stop)
        if request.rollback and stopped.run.parent_run_id:
            raise WrongRunState(f"run {ref.run_id} is a child, which its parent may need; roll the parent back")
        if request.rollback and not stopped.undone:
            raise WrongRunState(f"run {ref.run_id} has stopped already; go back to a checkpoint from before it")
        return stopped.run

    async def finish_rollback(self, run_id: str, caller: Principal) -> Run:
        return (await self._rollback.finish(_ref(run_id, caller))).run

    async def delete(self, request: pb.DeleteRunRequest, caller: Principal, segment: int = 0) -> None:
        """With a `segment`, only that is deleted, until none is left."""
        await self._runs.RemoveRun(state.RemoveRunRequest(run=_ref(request.run_id, caller), segment=segment))

    async def pause(self, request: pb.PauseRunRequest, caller: Principal) -> Run:
        stop = state.StopRunRequest(run=_ref(request.run_id, caller), stop=state.STOP_KIND_PAUSE)
        run = (await self._runs.StopRun(stop)).run
        if run.state not in (*UNDER_WAY, run_pb2.RUN_STATE_PAUSED):
            raise WrongRunState(f"run {run.id} has ended, so it cannot be paused")
        # A graph that runs ahead could pass its next checkpoint between this reply and the hint.
        self._held.obey([StopOrder(run=stop.run, stop=stop.stop)])
        return run

    async def recording(self, request: pb.GetRecordingRequest, caller: Principal) -> pb.GetRecordingResponse:
        run = await self._reader.get(_ref(request.run_id, caller))
        if not self._router.has_graph_for(run.agent, run.agent_version):
            return await self._router.forward(run.agent, request, pb.GetRecordingResponse, caller, run.agent_version)
        recording = await gather_recording(caller.tenant, run, self._peers, self._graphs)
        return pb.GetRecordingResponse(recording=recording.SerializeToString())

    def _must_forward(self, run: Run, amendment: state.Amendment | None) -> bool:
        """The version that a run would move to must check it. An amendment cannot be passed on, so its run is checked
        only when it is claimed."""
        if run.agent not in self._graphs.agents:
            return True
        place = run.agent, run.agent_version
        return not (amendment or self._router.has_graph_for(*place) or self._router.is_pinned_elsewhere(*place))

    def _guard(self, caller: Principal) -> EndUserGuard:
        return EndUserGuard(caller, self._graphs, self._peers)

    async def _filter_output(self, whole: Run, caller: Principal) -> Run:
        """Give a copy, since other followers of the run may have been handed the same message."""
        run = Run()
        run.CopyFrom(whole)
        if not (caller.restricted and run.HasField("output_json")):
            return run
        if run.agent in self._graphs.agents:
            view = await self._guard(caller).view_of_run(run)
            run.output_json = view.values(json.loads(run.output_json)).decode()
        else:
            there = await self._router.forward(run.agent, pb.GetRunRequest(run_id=run.id), pb.GetRunResponse, caller)
            run.ClearField("output_json")
            if there.run.segment == run.segment and there.run.HasField("output_json"):
                run.output_json = there.run.output_json
        return run

    async def _watch_filtered(
        self, request: pb.WatchRunRequest, caller: Principal
    ) -> AsyncGenerator[pb.WatchRunResponse, None]:
        ref = _ref(request.run_id, caller)
        run = (await self._runs.ReadRun(state.ReadRunRequest(run=ref))).run.run
        if run.agent not in self._graphs.agents:
            with contextlib.suppress(UnknownAgent):
                async for response in self._router.forward_stream(run.agent, request, pb.WatchRunResponse, caller):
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
        """Check here as well as in the run, since accepting it would end the chance to retry the run before."""
        checkpoints = await self._graphs.checkpoints(caller.tenant, ids.check_id("the session", request.session_id))
        if owner := caller.owner_of(request.session_id):
            own = SessionRef(tenant=caller.tenant, session_id=request.session_id, only_user_id=owner)
            await self._sessions.ReadSession(ReadSessionRequest(session=own))
        record = await checkpoints.get(ROOT)
        if record is None or record.run_id != ids.derive_run_id(caller.tenant, request.session_id, request.request_id):
            await check_continuable(checkpoints)

    async def _check_compatible(self, ref: state.RunRef, found: state.ReadRunResponse) -> None:
        stored, saver = found.run, self._graphs.saver(ref.tenant)
        if stored.checkpoint_id and self._router.has_graph_for(stored.run.agent, stored.run.agent_version):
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
