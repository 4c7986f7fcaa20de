"""The route that takes a thread's commands: `run.start` and `input.respond`."""

import contextlib
import json
import re
from typing import Annotated, Any

from pydantic import Field, StrictInt
from starlette.responses import Response

from stepwell._messages import is_message
from stepwell._wire.ids import digest
from stepwell.errors import InvalidArgument, SessionNotFound, StepwellError
from stepwell.v1.run_pb2 import RUN_REASON_INTERRUPT
from stepwell_scheduler.app import pauses, segments
from stepwell_scheduler.app.options import Options, read_options
from stepwell_scheduler.app.segments import Segment
from stepwell_scheduler.app.threads import get_thread
from stepwell_scheduler.app.turns import start_turn
from stepwell_scheduler.http_api.event_streaming.errors import Body, CommandFailed, answer
from stepwell_scheduler.http_api.event_streaming.events import MODES, seq_at
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.http_api.run_options import RunOptions

_UUID7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


class _Command(Options):
    """What every command has."""

    id: Annotated[StrictInt, Field(ge=0, lt=2**53)]
    method: str
    params: dict[str, Any] = {}


class _Turn(Options):
    """The parameters that both commands have. `RunOptions` checks their insides."""

    config: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None


class _Start(_Turn):
    """The parameters of `run.start`."""

    assistant_id: str
    input: Any = None
    context: Any = None
    multitaskStrategy: str | None = None


class _Answer(Options):
    """The answer to one interrupt. Its id is enough to find that."""

    interrupt_id: str = ""
    response: Any = None
    namespace: list[str] = []


class _Respond(_Turn, _Answer):
    """The parameters of `input.respond`, with one answer or with a list."""

    responses: list[_Answer] = []
    update: Any = None
    goto: Any = None


async def command(request: HttpRequest, body: Body) -> Response:
    """Start a run, or answer its interrupts."""
    asked = read_options(_Command, await body.fields())
    try:
        match asked.method:
            case "run.start":
                segment = await _start(request, asked.id, read_options(_Start, asked.params))
                result = {"run_id": segment.id}
            case "input.respond":
                segment, result = await _respond(request, read_options(_Respond, asked.params)), {}
            case other:
                message = f"Stepwell does not support the command {other!r:.80}; it supports run.start, input.respond"
                raise CommandFailed("unknown_command", message)
    except (StepwellError, CommandFailed) as error:
        return answer(error, asked.id)
    # By this the client tells the new run's interrupts from those that are only replayed.
    meta = {"applied_through_seq": seq_at((await segments.read_segment(request.client, segment))["created_at"])}
    return reply({"type": "success", "id": asked.id, "result": result, "meta": meta})


async def _start(request: HttpRequest, command_id: int, params: _Start) -> Segment:
    given = dict(params) | {"if_not_exists": "create"}
    given["multitask_strategy"] = given.pop("multitaskStrategy")
    options, messages, request_id = _as_run(given), _messages_in(params.input), ""
    if options.checkpoint_id:
        return await _begin(request, options)
    # A message that is typed while a question is open is no answer to that, and least of all a yes.
    if params.input is not None and not messages and await _graph_has_asked(request):
        options.command.resume, options.input = options.input, None
    # The hook sends a command again when its response is lost. It gives each new message an id of this kind.
    if messages and _UUID7.fullmatch(str(messages[-1].get("id"))):
        request_id = digest(request.path["thread"], command_id, json.dumps(given)).hex()
    return await _begin(request, options, request_id)


async def _respond(request: HttpRequest, params: _Respond) -> Segment:
    answers = {one.interrupt_id: one.response for one in params.responses or [params]}
    if "" in answers or (params.responses and params.interrupt_id):
        raise InvalidArgument("give either an interrupt_id, or responses that each have one")
    front = (await get_thread(request.client, request.path["thread"])).front
    if unknown := answers.keys() - {one["id"] for one in await pauses.interrupts_of(request.client, front)}:
        raise CommandFailed("no_such_interrupt", f"this thread has no open interrupt {min(unknown)!r:.80}")
    given = {
        "assistant_id": front.run.assistant_id or front.run.agent,
        "command": {"resume": answers, "update": params.update, "goto": params.goto},
        "config": params.config,
        "metadata": params.metadata,
    }
    return await _begin(request, _as_run(given))


def _as_run(given: dict[str, Any]) -> RunOptions:
    # What a client will subscribe to is not known yet.
    return read_options(RunOptions, given | {"stream_mode": list(MODES), "stream_subgraphs": True})


async def _begin(request: HttpRequest, options: RunOptions, request_id: str = "") -> Segment:
    turn = options.as_turn(request.path["thread"], request.acknowledged)
    turn.headers, turn.request_id = request.configurable, request_id
    return await start_turn(request.client, turn)


async def _graph_has_asked(request: HttpRequest) -> bool:
    with contextlib.suppress(SessionNotFound):
        front = (await get_thread(request.client, request.path["thread"])).front
        return front.run.reason == RUN_REASON_INTERRUPT and bool(await pauses.interrupts_of(request.client, front))
    return False


def _messages_in(input: Any) -> list[dict[str, Any]]:
    parts = input.values() if isinstance(input, dict) else ()
    items = (item for part in parts for item in (part if isinstance(part, list) else [part]))
    return [item for item in items if is_message(item)]
