"""A run's events as a call's progress, and how the run stands as the call's result."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage
from mcp import types

from stepwell._wire.names import name_of
from stepwell._wire.segment_ids import segment_id
from stepwell.errors import StepwellError
from stepwell.v1 import run_pb2
from stepwell.v1.run_pb2 import Event, Run
from stepwell_scheduler.app.conversation.questions import Question
from stepwell_scheduler.app.conversation.replies import failure_of, reply_of
from stepwell_scheduler.http_api.mcp.tools import AgentTool

_MAX_PROGRESS_CHARACTERS = 1000


def progress_of(event: Event) -> str | None:
    """Give None for an event that is not worth a notification, such as a token."""
    match event.kind:
        case run_pb2.EVENT_KIND_STATE if event.state in (run_pb2.RUN_STATE_QUEUED, run_pb2.RUN_STATE_RUNNING):
            text = f"The run is {_status(event.state)}."
        case run_pb2.EVENT_KIND_UPDATE:
            text = f"{event.node} has finished."
        case run_pb2.EVENT_KIND_STEP:
            text = "Called the {kind} {name}.".format_map(json.loads(event.data_json))
        case run_pb2.EVENT_KIND_CUSTOM | run_pb2.EVENT_KIND_NOTICE:
            match json.loads(event.data_json):
                case str(text) | {"message": str(text)}:
                    pass
                case _:
                    text = event.data_json
        case _:
            return None
    return text[:_MAX_PROGRESS_CHARACTERS]


def refused(error: StepwellError) -> types.CallToolResult:
    structured = {"status": "refused", "reason": error.reason, "text": str(error)}
    return types.CallToolResult(content=[_text(str(error))], structured_content=structured, is_error=True)


def result_of(tool: AgentTool, run: Run, questions: Sequence[Question] = (), note: str = "") -> types.CallToolResult:
    """Some hosts show their model only the content, and others only the structured part, so each says it all."""
    id = segment_id(run.id, run.segment)
    structured: dict[str, Any] = {"status": _status(run.state), "session_id": run.session_id, "run_id": id}
    media: list[types.ContentBlock] = []
    notes = [note] if note else []
    if run.state == run_pb2.RUN_STATE_SUCCEEDED:
        reply = reply_of(run)
        structured["output"], media = reply.data, _media(reply.content)
        text = reply.text or ("" if reply.data is None else _json(reply.data))
        if tool.profile.is_chat:
            notes.append(f"To continue this conversation, pass {_json({tool.session_key: run.session_id})}.")
        structured["text"] = reply.text
    elif run.state in (run_pb2.RUN_STATE_FAILED, run_pb2.RUN_STATE_CANCELLED):
        text = structured["text"] = failure_of(run)
    else:
        text = structured["text"] = _how_to_continue(tool, run, id, questions)
        structured["questions"] = [
            {"id": one.id, "kind": one.kind, "text": one.text, "value": one.value, "schema": one.schema}
            for one in questions
        ]
    return types.CallToolResult(
        content=[*([_text(text)] if text or not media else []), *media, *map(_text, notes)],
        structured_content=structured | ({"note": note} if note else {}),
        is_error=run.state in (run_pb2.RUN_STATE_FAILED, run_pb2.RUN_STATE_CANCELLED),
    )


def _how_to_continue(tool: AgentTool, run: Run, id: str, questions: Sequence[Question]) -> str:
    def again(**more: object) -> str:
        return f"call {tool.name} again with the same arguments and {_json({tool.resume_key: {'run_id': id, **more}})}"

    if not questions:
        return f"The run has not finished yet. To wait for it, {again()}."
    if run.reason == run_pb2.RUN_REASON_APPROVAL:
        how = f"in Stepwell's console, or with `stepwell approvals approve {run.id}`"
        return (
            f"The run waits for a person's approval.\n{questions[0].text}\nAn approver decides {how}. Then {again()}."
        )
    if questions[0].kind == "pause":
        if run.reason == run_pb2.RUN_REASON_INTERRUPT:
            return f"The run stopped at a breakpoint. To go on, {again(answer='continue')}."
        return f"The run is paused. {questions[0].text}\nOnce it has gone on, {again()}."
    if len(questions) == 1:
        return f"The run waits for an answer.\n{_asking(questions[0])}\nTo answer, {again(answer='...')}."
    listed = "\n".join(f"{one.id}: {_asking(one)}" for one in questions)
    return f"The run waits for answers.\n{listed}\nTo answer, {again(answer={one.id: '...' for one in questions})}."


def _asking(question: Question) -> str:
    if question.kind == "approval":
        return f'{question.text}\nAsk the user, and answer "approve" or "reject".'
    return question.text + (f"\nThe answer has this JSON Schema: {_json(question.schema)}" if question.schema else "")


def _media(blocks: list[dict[str, Any]]) -> list[types.ContentBlock]:
    """Takes the blocks in any provider's form. One that MCP has no form of, such as reasoning, is left out."""
    media: list[types.ContentBlock] = []
    for number, block in enumerate(AIMessage(content=list(blocks)).content_blocks):
        uri = f"stepwell:content/{number}"
        match dict(block):
            case {"type": "image", "base64": str(data), "mime_type": str(kind)}:
                media.append(types.ImageContent(data=data, mime_type=kind))
            case {"type": "audio", "base64": str(data), "mime_type": str(kind)}:
                media.append(types.AudioContent(data=data, mime_type=kind))
            case {"base64": str(data), "mime_type": str(kind)}:
                blob = types.BlobResourceContents(uri=uri, blob=data, mime_type=kind)
                media.append(types.EmbeddedResource(resource=blob))
            case {"type": "text-plain", "text": str(text)}:
                document = types.TextResourceContents(uri=uri, text=text, mime_type="text/plain")
                media.append(types.EmbeddedResource(resource=document))
            case {"type": "image" | "audio" | "video" | "file", "url": str(url)}:
                media.append(_text(url))
    return media


def _status(state: run_pb2.RunState.ValueType) -> str:
    return name_of(run_pb2.RunState.DESCRIPTOR, state).lower()


def _text(text: str) -> types.TextContent:
    return types.TextContent(text=text)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
