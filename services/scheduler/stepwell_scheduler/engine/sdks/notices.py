"""Says which policies cannot apply to an SDK's call, and fails the run if a guardrail is among them."""

from weakref import WeakKeyDictionary

from stepwell._config.guardrails import Stage
from stepwell.v1.run_pb2 import RUN_REASON_GUARDRAIL, RunError
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.stopping import fail
from stepwell_scheduler.engine.active_run import ActiveRun

_said: WeakKeyDictionary[ActiveRun, set[str]] = WeakKeyDictionary()


def say_once(active: ActiveRun, call: Call, message: str) -> None:
    if message not in (said := _said.setdefault(active, set())):
        said.add(message)
        call.notice("sdk", message)


def name_unapplied(active: ActiveRun, call: Call) -> None:
    """An SDK's request goes out as the graph has written it, which these settings would change."""
    agent = call.run.agent
    given = {
        "memory": agent.settings.memory is not None,
        "models.fallbacks": agent.settings.models.fallbacks,
        "models.stream": agent.settings.models.stream,
    }
    for setting in (name for name, is_set in given.items() if is_set):
        message = (
            f"agents.{agent.name}.{setting} does not apply to {call.step.name}, which is called through its "
            "provider's SDK; call it through a LangChain chat model"
        )
        say_once(active, call, message)


def fail_closed(active: ActiveRun, call: Call, subject: str, stage: Stage | None = None) -> None:
    """Treat what a guardrail of this stage cannot read as if it had matched. No stage means the whole reply."""
    stages = {stage} if stage else {"output", "arguments"}
    for name, rule in call.run.agent.settings.guardrails.items():
        if stages.isdisjoint(rule.on):
            continue
        message = f"the guardrail {name!r} cannot read {subject}"
        if rule.action == "flag":
            say_once(active, call, message)
        else:
            call.notice("guardrail", message := f"{message}, and so blocked it")
            fail(call, RUN_REASON_GUARDRAIL, RunError(type="Guardrail", message=message))
