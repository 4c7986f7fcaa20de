"""Applies `[end_users]` to one call, where that takes the agent's graph or the session's state."""

import contextlib
import json
from typing import Any

import structlog

from stepwell._auth.principal import Principal
from stepwell._config.end_users import refusal
from stepwell._wire import user_json
from stepwell._wire.ids import check_id
from stepwell.errors import RunNotFound, SessionNotFound, Unavailable
from stepwell.v1.checkpoint_pb2 import ReadSessionRequest, SessionRef
from stepwell.v1.relay_pb2 import DescribeConversationRequest
from stepwell.v1.run_pb2 import RUN_STATE_SUCCEEDED, Run
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef, RunSpec
from stepwell_scheduler.app.end_users.conversation import describe_conversation
from stepwell_scheduler.app.end_users.keys import MESSAGES
from stepwell_scheduler.app.end_users.messages import check_no_forgery, screen_messages
from stepwell_scheduler.app.end_users.view import View
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.session_versions import version_to_continue
from stepwell_scheduler.engine.users import identity_of
from stepwell_scheduler.peers import Peers

log = structlog.get_logger()


class EndUserGuard:
    """Refuses or filters what one caller asks for. It lets any caller but an end user pass, and then reads nothing."""

    def __init__(self, caller: Principal, graphs: Graphs, peers: Peers) -> None:
        self.grants = caller.grants(graphs.settings.end_users)
        self._caller = caller
        self._graphs = graphs
        self._peers = peers

    def may_run(self, agent: str) -> bool:
        """By default that is every agent but an orchestrator's workers, which are behind its guardrails."""
        if (agents := self.grants.agents) is None:
            return not any(agent in one.workers for one in self._graphs.settings.agents.values())
        return agents if isinstance(agents, bool) else agent in agents

    def check_agent(self, agent: str) -> None:
        if not self.may_run(agent):
            raise refusal("agents", f"use the agent {agent!r:.80}")

    async def view_of_run(self, run: Run) -> View:
        """The run's agent must be one that this scheduler serves, or the view shows nothing."""
        if self.grants.allows("read_state"):
            return View(self.grants)
        if run.parent_run_id or run.agent not in self._graphs.agents:
            return View(self.grants, hidden=True)
        request = DescribeConversationRequest(tenant=self._caller.tenant, run=run)
        request.run.ClearField("output_json")
        try:
            graph = await describe_conversation(self._graphs, request)
        except Unavailable:
            raise
        except Exception as error:
            # A run whose factory fails must still be seen to fail.
            log.warning("the agent's graph cannot say what an end user may see", run=run.id, error=repr(error))
            return View(self.grants, hidden=True)
        return View(self.grants, set(graph.readable.names) if graph.HasField("readable") else None)

    async def hides_session(self, session_id: str) -> bool:
        """A child run's conversation is with its parent, which hands it instructions and tools' results."""
        return not self.grants.allows("read_state") and bool((await self._newest_run(session_id)).parent_run_id)

    async def check_session(self, session_id: str, agent: str) -> Run | None:
        """Refuses to use a session with this agent, or gives its newest run. None stands for no session of its own."""
        self.check_agent(agent)
        if not (self._caller.restricted and session_id):
            return None
        check_id("the session", session_id)
        own = SessionRef(
            tenant=self._caller.tenant, session_id=session_id, only_user_id=self._caller.owner_of(session_id)
        )
        with contextlib.suppress(SessionNotFound):
            session = (await self._peers.checkpoints.ReadSession(ReadSessionRequest(session=own))).session
            newest = await self._newest_run(session_id)
            if newest.parent_run_id:
                self.grants.require("read_state", "use a child run's session")
                self.grants.require("write_state", "use a child run's session")
            # Another graph would show this one's private keys, or carry out its calls with other tools.
            if {newest.agent, session.agent} - {"", agent}:
                self.grants.require("switch_agents", "continue a session with another agent")
            return newest
        return None

    def screen_context(self, spec: RunSpec, earlier: RunSpec | None = None) -> None:
        """Refuses keys that could hold a prompt, a model or a permission, and drops a claim to be another user.

        A resume cannot take away what the `earlier` segment was given, which may be a backend's.
        """
        if not self._caller.restricted:
            return
        earlier = earlier or RunSpec()
        context, old_context = (json.loads(one.context_json or "null") for one in (spec, earlier))
        config, old_config = (json.loads(one.config_json or "{}") for one in (spec, earlier))
        if context != old_context:
            spec.context_json = json.dumps(self._merged(context, old_context), ensure_ascii=False)
        if (given := config.get("configurable", {})) != (old := old_config.get("configurable", {})):
            spec.config_json = json.dumps(config | {"configurable": self._merged(given, old)}, ensure_ascii=False)

    def _merged(self, given: Any, earlier: Any) -> Any:
        if not isinstance(given, dict):
            self.grants.require("set_context", "give a context")
            return given
        own = {key: one for key, one in given.items() if key != "user_id"}
        for key in own:
            self.grants.require("set_context", f"set {key!r:.80} in a context or in `configurable`", key)
        return earlier | own if isinstance(earlier, dict) else own

    async def screen_input(self, agent: str, session_id: str, spec: RunSpec, checkpoint_id: str = "") -> None:
        """Checks a new run that starts from this checkpoint or the latest, and edits its spec to what may be run."""
        if spec.steers:
            self.grants.require("steer", "steer a run, since a steer skips the graph's first nodes")
        newest = await self.check_session(session_id, agent)
        self.screen_context(spec)
        if not self.grants.allows("write_state") and (given := user_json.parse("the input", spec.input_json)):
            screened = await self._screen(given, agent, session_id, checkpoint_id, newest, spec, is_input=True)
            spec.input_json = spec.input_json if screened == given else json.dumps(screened, ensure_ascii=False)

    async def screen_update(self, agent: str, session_id: str, values: Any, checkpoint_id: str = "") -> Any:
        """Checks an edit of the state at this checkpoint or the latest, and gives the values to write."""
        newest = await self.check_session(session_id, agent)
        if self.grants.allows("write_state") or values is None:
            return values
        spec = RunSpec(submitter=identity_of(self._caller))
        return await self._screen(values, agent, session_id, checkpoint_id, newest, spec, is_input=False)

    async def _screen(
        self,
        values: Any,
        agent: str,
        session_id: str,
        checkpoint_id: str,
        newest: Run | None,
        spec: RunSpec,
        *,
        is_input: bool,
    ) -> Any:
        run = Run(agent=agent, session_id=session_id, user_id=self._caller.user)
        if newest is not None and not is_input:
            run.agent_version = version_to_continue(newest, agent)
        request = DescribeConversationRequest(
            tenant=self._caller.tenant, run=run, spec=spec, checkpoint_id=checkpoint_id
        )
        request.with_messages = newest is not None and isinstance(values, dict) and values.get(MESSAGES) is not None
        graph = await describe_conversation(self._graphs, request)
        has_keys = graph.HasField("writable")
        if not is_input and not (has_keys and isinstance(values, dict)):
            raise refusal("write_state", "replace the state as a whole")
        if not isinstance(values, dict):
            check_no_forgery(values)
            return values
        kept = dict(values)
        for key in values:
            if not has_keys or key in graph.writable.names or self.grants.allows("write_state", key):
                continue
            # Front ends send keys that a graph may not have. A factory's real graph might have them.
            if not is_input or key in graph.input.names or graph.is_dynamic:
                raise refusal("write_state", f"write the state's key {key!r:.80}")
            del kept[key]
        check_no_forgery({key: one for key, one in kept.items() if key != MESSAGES})
        if kept.get(MESSAGES) is not None:
            kept[MESSAGES] = screen_messages(
                kept[MESSAGES],
                json.loads(graph.messages_json),
                appends=graph.appends_messages,
                closes_calls=is_input and newest is not None and newest.state != RUN_STATE_SUCCEEDED,
            )
        return kept

    async def _newest_run(self, session_id: str) -> Run:
        """Gives an empty one for a session that has had none."""
        tenant = self._caller.tenant
        with contextlib.suppress(SessionNotFound, RunNotFound):
            found = await self._peers.checkpoints.ReadSession(
                ReadSessionRequest(session=SessionRef(tenant=tenant, session_id=session_id))
            )
            if found.newest_run_id:
                return (
                    await self._peers.runs.ReadRun(
                        ReadRunRequest(run=RunRef(tenant=tenant, run_id=found.newest_run_id), with_deleted=True)
                    )
                ).run.run
        return Run()
