"""Checks that what a cron runs, and the session that it runs in, are still there for its creator."""

from stepwell.errors import SessionNotFound
from stepwell.v1.cron_pb2 import Cron
from stepwell.v1.cron_record_pb2 import CronRecord
from stepwell_scheduler.app.client_call import ClientCall


async def bind_agent(client: ClientCall, cron: Cron) -> None:
    """Note which agent a cron runs now. Raises if its assistant or its agent does not exist.

    Of a system assistant only the agent is kept, so that the cron outlasts a deploy in which no scheduler has it.
    """
    assistant = await client.api.assistants.resolve(cron.assistant_id or cron.agent, client.caller)
    await client.api.router.require(assistant.agent)
    cron.agent, cron.assistant_id = assistant.agent, "" if assistant.system else assistant.id


async def bind_session(client: ClientCall, record: CronRecord) -> None:
    """Note which session a new cron's is. For any other, refuse a later session that has the same id."""
    if id := record.cron.session_id:
        created = (await client.session(id)).create_time.ToMicroseconds()
        if record.session_created_us not in (0, created):
            raise SessionNotFound(f"the cron's session {id!r} has been deleted, and another has its id")
        record.session_created_us = created
