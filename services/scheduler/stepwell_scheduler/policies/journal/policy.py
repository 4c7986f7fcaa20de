"""Records a tool call in the gateway's journal before it runs, and replays one that has run."""

from typing import Any

from stepwell_scheduler.calls import tries
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.journal.journalled_call import JournalledCall
from stepwell_scheduler.policies.journal.run_journal import RunJournal
from stepwell_scheduler.policies.policy import Links, Policy, Services


class Journal(Policy):
    """Sees that no call of a tool that has effects runs twice, and applies the gateway's approvals and limits."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._journals = services.per_run(RunJournal)

    def links(self) -> Links:
        return Links(tool=self._journal)

    async def _journal(self, call: ToolCall, next: Next) -> Any:
        if call.effect == "local":
            return await next()
        journal = self._journals.of(call.run)
        entry = JournalledCall(call, journal)
        if call.effect != "read":
            tries.note_effects(call.site.configurable)
        if call.effect == "write":
            call.run.stop.write_began(call)
        try:
            result = await entry.perform(next)
        except BaseException:
            entry.vacate()
            raise
        finally:
            journal.end_write(call, entry.attempt.outlasting or entry.attempt.report)
        if call.effect != "read" and not (call.ran and getattr(result, "status", None) == "error"):
            entry.keep_for_retries()
        return result


async def supersede(call: ToolCall, journal: RunJournal, fallback: Next) -> Any:
    """Give a call to its fallback, for good: if its task ran again and the tool had recovered, both would act."""
    if call.effect == "local":
        return await fallback()
    entry = JournalledCall(call, journal)
    try:
        await entry.supersede()
        return await fallback()
    except BaseException:
        entry.vacate()
        raise
