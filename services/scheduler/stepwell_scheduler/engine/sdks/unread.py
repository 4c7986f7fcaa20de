"""Handles a request to a model that Stepwell cannot read, such as one for an image."""

from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.chain import Chain
from stepwell_scheduler.engine.active_run import ActiveRun, current_config
from stepwell_scheduler.engine.sdks import notices
from stepwell_scheduler.engine.sdks.endpoints import Unread
from stepwell_scheduler.policies.stopping.policy import check_stop


async def check_unread(active: ActiveRun, request: Unread) -> None:
    """Say that no policy applies to it. It is not sent if its run has stopped, or a guardrail should read its reply."""
    if active.refuse_unrecorded:
        active.refuse_unrecorded(request.name)
    call = Call(active.context, active.call_site(current_config()), request.name, None)

    async def check() -> None:
        if call.detached:
            return
        if request.gives_text:
            notices.fail_closed(active, call, f"the reply to {request.name}")
        message = f"Stepwell cannot read {request.name}, so budgets, max_steps, traces and replay leave it out"
        notices.say_once(active, call, message)

    await Chain([check_stop]).run(call, check)
