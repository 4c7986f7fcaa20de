"""Says which policies cannot apply to an SDK's call, and fails the run if a guardrail is among them."""

from typing import NoReturn
from weakref import WeakKeyDictionary

from stepwell.v1.run_pb2 import RUN_REASON_GUARDRAIL, RunError
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.stopping import fail
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.engine.active_run import ActiveRun

_said: WeakKeyDictionary[ActiveRun, set[str]] = WeakKeyDictionary()


def say_once(active: ActiveRun, call: Call, message: str) -> None:
    if message not in (said := _said.setdefault(active, set())):
        said.add(message)
        call.notice("sdk", message)


def name_unapplied(active: ActiveRun, call: Call) -> None:
    """An SDK's request goes out as the graph has written it, which these settings would change."""
    agent = call.run.agent
    given = {"memory": agent.settings.memory is not None, "models.fallbacks": agent.settings.models.fallbacks}
    for setting in (name for name, is_set in given.items() if is_set):
        message = (
            f"agents.{agent.name}.{setting} does not apply to {call.step.name}, which is called through its "
            "provider's SDK; call it through a LangChain chat model"
        )
        say_once(active, call, message)


def reply_guardrails(run: RunContext) -> list[str]:
    rules = run.agent.settings.guardrails.items()
    return [name for name, rule in rules if "output" in rule.on or ("arguments" in rule.on and rule.action != "flag")]


def fail_unguarded(call: Call, subject: str) -> NoReturn:
    names = " and ".join(map(repr, reply_guardrails(call.run)))
    message = f"the guardrail {names} cannot read {subject}, and so blocked it"
    call.notice("guardrail", message)
    fail(call, RUN_REASON_GUARDRAIL, RunError(type="Guardrail", message=message))
