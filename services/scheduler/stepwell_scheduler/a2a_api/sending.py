"""A user's message as a new run, or as the answer to one that has paused."""

import asyncio
import json
from typing import Any

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import ContentTypeNotSupportedError, UnsupportedOperationError

from stepwell._wire import ids, user_json
from stepwell.errors import CallNotOpen, InvalidArgument, RequestIdReused, WrongRunState
from stepwell.v1 import run_pb2
from stepwell.v1.outbox_pb2 import PushConfig
from stepwell_scheduler.a2a_api import push
from stepwell_scheduler.a2a_api.call import A2aCall
from stepwell_scheduler.a2a_api.parts import Content, from_value, read_parts, to_json
from stepwell_scheduler.a2a_api.sizes import convert
from stepwell_scheduler.a2a_api.tasks import LABEL, has_ended
from stepwell_scheduler.app.conversation.profiles import profile_for_turn
from stepwell_scheduler.app.conversation.questions import as_resume, questions_of
from stepwell_scheduler.app.end_users.keys import MESSAGES
from stepwell_scheduler.app.push_configs import MAX_PUSH_CONFIGS, PushConfigs
from stepwell_scheduler.app.segments import Segment
from stepwell_scheduler.app.turn_request import TurnRequest
from stepwell_scheduler.app.turns import start_turn

_MAX_ABOUT_BYTES = 32 * 2**10


async def deliver(call: A2aCall, request: a2a.SendMessageRequest, *, streams: bool) -> str:
    """Give the id of the message's task. A repeat of a message changes nothing, and gives the same task."""
    # A hang-up must not leave a task without its push config, or an approval half decided.
    return await asyncio.shield(_deliver(call, request, streams))


async def _deliver(call: A2aCall, request: a2a.SendMessageRequest, streams: bool) -> str:
    message = await convert(request.ByteSize(), _Message, call, request, streams)
    run_id, config = await (message.answer() if request.message.task_id else message.start())
    if config:
        await PushConfigs(call.client, run_id).set(config)
    return run_id


class _Message:
    """One message, checked. Each way to deliver it gives the run's id, and the push config that came with it."""

    def __init__(self, call: A2aCall, request: a2a.SendMessageRequest, streams: bool) -> None:
        self._call, self._client = call, call.client
        self._configuration, self._message = request.configuration, request.message
        self._streams = streams
        message = request.message
        if message.role != a2a.ROLE_USER:
            raise InvalidArgument("a message's role must be ROLE_USER")
        self._content = read_parts(message.parts)
        self._about = {
            "message_id": ids.check_id("the messageId", message.message_id),
            "metadata": from_value(request.metadata) | from_value(message.metadata),
            "reference_task_ids": list(message.reference_task_ids),
        }
        user_json.parse("the message's metadata", to_json(self._about), _MAX_ABOUT_BYTES)
        # Some clients give every message one id, and must not get the answer to another message.
        self._key = ids.digest(message.message_id, to_json(self._content)).hex()

    async def start(self) -> tuple[str, PushConfig | None]:
        client, target, caller = self._client, self._call.target, self._client.caller
        request_id = ids.digest(LABEL, target, caller.user, self._key).hex()
        session_id = ids.check_id("the contextId", self._message.context_id)
        new_session_id = ids.derive_session_id(caller.tenant, caller.user, request_id)
        run_id = ids.derive_run_id(caller.tenant, session_id or new_session_id, request_id)
        config = self._push_config(run_id)
        turn = self._turn(target, session_id or None, request_id)
        turn.creates_session, turn.request_id, turn.input = True, request_id, await self._input(target, request_id)
        try:
            await start_turn(client, turn)
        except RequestIdReused:
            # The id stands for the whole message, so this is a repeat that differs in its headers or its streaming.
            await self._call.run(run_id)
        return run_id, config

    async def answer(self) -> tuple[str, PushConfig | None]:
        run = await self._call.run(self._message.task_id)
        if self._message.context_id not in ("", run.session_id):
            raise InvalidArgument(f"task {run.id} has another contextId; leave that out")
        if config := self._push_config(run.id):
            others = {one.id for one in await PushConfigs(self._client, run.id).all()} - {config.id}
            if len(others) >= MAX_PUSH_CONFIGS:
                raise InvalidArgument(f"a task has up to {MAX_PUSH_CONFIGS} push configs; delete one first")
        if await self._has_answered(run.id):
            return run.id, config
        if has_ended(run):
            raise UnsupportedOperationError(f"task {run.id} has ended; send the message with only its contextId")
        if run.state != run_pb2.RUN_STATE_PAUSED:
            raise UnsupportedOperationError(
                f"task {run.id} waits for no input; send the message with only its contextId"
            )
        turn = self._turn(run.assistant_id or run.agent, run.session_id, self._key)
        try:
            turn.resume = as_resume(await questions_of(self._client, run), _as_answer(self._content))
            await start_turn(self._client, turn, paused=Segment(run.session_id, run.id, run.segment))
        except (CallNotOpen, WrongRunState):
            if not await self._has_answered(run.id):
                raise
        return run.id, config

    async def _has_answered(self, run_id: str) -> bool:
        found = await self._client.read_run(run_id, with_labels=True)
        # An approval's label is stored before its decisions, which may then have failed.
        opened = (text for segment, text in found.labels_json.items() if segment <= found.run.run.segment)
        return any(json.loads(text).get(LABEL, {}).get("key") == self._key for text in opened)

    async def _input(self, target: str, key: str) -> Any:
        (text, data, files), profile = self._content, await profile_for_turn(self._client, target)
        if files and not profile.is_chat:
            raise ContentTypeNotSupportedError(f"the agent {profile.name!r} takes no files; send it text or data")
        input = profile.as_input(text or "" if files else text, data)
        if profile.is_chat and (files or text is not None):
            # By this id the task's history finds its start. The client's own could replace an earlier message.
            (message,) = input[MESSAGES]
            message["id"] = key
            if files:
                message["content"] = [{"type": "text", "text": text}, *files] if text else files
        return input

    def _turn(self, agent: str, session_id: str | None, key: str) -> TurnRequest:
        return TurnRequest(
            agent=agent,
            session_id=session_id,
            headers=self._call.headers | {LABEL: self._about},
            labels={LABEL: {"id": self._message.message_id, "key": key}},
            streams_messages=self._streams,
        )

    def _push_config(self, run_id: str) -> PushConfig | None:
        if not self._configuration.HasField("task_push_notification_config"):
            return None
        return push.checked(self._client, run_id, self._configuration.task_push_notification_config)


def _as_answer(content: Content) -> Any:
    if content.files:
        raise ContentTypeNotSupportedError("an answer is text or data, and takes no file")
    # Clients of LangGraph's server wrap an answer so.
    if isinstance(content.data, dict) and list(content.data) == ["resume"]:
        return content.data["resume"]
    return content.text if content.data is None else content.data
