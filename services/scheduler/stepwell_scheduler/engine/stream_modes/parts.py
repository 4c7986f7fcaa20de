"""Writes the parts of these modes to a run's log, and keeps out what no watcher may have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langgraph.channels import UntrackedValue
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime

from stepwell_scheduler.calls.call import SHARED_WORKER, Call, running_calls
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.context.secrets import Secrets
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.saver import UNSTORED_KEY
from stepwell_scheduler.policies.guardrails.screening import Guardrails
from stepwell_scheduler.storage import details
from stepwell_scheduler.storage.outlines import Outline


class PartWriter:
    """Records parts for one run. Thread-safe."""

    def __init__(self, run: RunContext, graph: Graph, config: Mapping[str, Any], guardrails: Guardrails) -> None:
        self.run = run
        self._guardrails = guardrails
        self._untracked = {name for name, one in graph.channels.items() if isinstance(one, UntrackedValue)}
        self._unstored = config["configurable"].get(UNSTORED_KEY, ())

    def shows(self, namespace: Sequence[str]) -> bool:
        return self.run.claim.spec.turn.subgraphs or not namespace

    def is_open(self, own: Call | None = None) -> bool:
        """Say whether a part that is made here may be shown. It may be about the call `own`.

        A guardrail sees only what a call returns, so all that happens inside a guarded call stays there.
        """
        if self.run.stop.is_sealed or SHARED_WORKER.get():
            return False
        return not any(call.detached or (call is not own and self._is_guarded(call)) for call in running_calls())

    def guards_arguments(self, call: ToolCall) -> bool:
        return bool(self._guardrails.rules(self.run.agent, "arguments", call.step.name))

    def metadata(self, metadata: Mapping[str, Any] | None) -> dict[str, Any]:
        """Leave out what has been copied there from the request's headers, or from the run's context."""
        return {key: one for key, one in (metadata or {}).items() if key not in self._unstored}

    def write(
        self, mode: str, namespace: Sequence[str], make: Callable[[Outline], dict[str, Any]], **about: Any
    ) -> None:
        """`make` gives the part's data, with each of the graph's values passed through the outline."""
        outline = Outline(self.run.checkpoints.cache.values, self._untracked, _is_secret)
        data = make(outline)
        details.note_part(self.run.events, mode, namespace, data, outline.holes, about)

    def _is_guarded(self, call: Call) -> bool:
        if isinstance(call, ModelCall):
            return call.withheld or call.withholds_calls
        return isinstance(call, ToolCall) and bool(self._guardrails.rules(self.run.agent, "results", call.step.name))


def _is_secret(value: Any) -> bool:
    """A node may hand its config or its runtime on to a runnable, with the run's secrets, headers and context."""
    return isinstance(value, Secrets | Runtime | ToolRuntime) or (type(value) is dict and UNSTORED_KEY in value)
