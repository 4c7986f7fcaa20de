"""A paused run's question as a form for the client's user, and that user's response as the answer."""

import re
from collections.abc import Sequence
from typing import Any

from mcp import types
from mcp_types.version import is_version_at_least

from stepwell.errors import InvalidArgument
from stepwell_scheduler.app.conversation.profiles import Schema
from stepwell_scheduler.app.conversation.questions import Question

_ANSWER = "answer"
_DECISION = {
    "type": "object",
    "properties": {
        "approve": {"type": "boolean", "title": "Approve"},
        "comment": {"type": "string", "title": "Comment", "description": "If you reject it, the agent is told this."},
    },
    "required": ["approve"],
}


def takes_forms(capabilities: types.ClientCapabilities | None) -> bool:
    """A client that names no mode of elicitation takes forms."""
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


def as_request(question: Question, version: str) -> types.ElicitRequest | None:
    """Give None if the caller may not answer, or if the answer is more than a form's flat fields can hold."""
    if not (question.may_answer and is_version_at_least(version, "2025-06-18")):
        return None
    schema = _form_schema(question)
    if not all(_fits_a_form(one, version) for one in schema["properties"].values()):
        return None
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=question.text, requested_schema=schema))


def keyed(questions: Sequence[Question]) -> dict[str, Question]:
    """Name each question by its schema's title, where those tell them apart, and else by its id."""
    titles = [str((one.schema or {}).get("title", "")) for one in questions]
    if len(set(titles)) == len(titles) and all(re.fullmatch(r"\w{1,64}", title, re.ASCII) for title in titles):
        return dict(zip(titles, questions, strict=True))
    return {one.id: one for one in questions}


def answer_in(response: types.ElicitResult, question: Question) -> Any:
    """Raises InvalidArgument if it holds none. To decline an approval is to reject it, and to dismiss it is not."""
    content = {key: one for key, one in (response.content or {}).items() if one is not None}
    if question.kind == "approval" and response.action == "decline":
        return question.decided(approves=False)
    if response.action != "accept":
        raise InvalidArgument(f"the user {'declined to' if response.action == 'decline' else 'did not'} answer")
    if question.kind == "approval":
        if not isinstance(approves := content.get("approve"), bool):
            raise InvalidArgument("the response to an approval must have `approve`, as true or false")
        return question.decided(approves, str(content.get("comment", "")))
    if _has_fields(question):
        return content
    if _ANSWER not in content:
        raise InvalidArgument(f"the response has no `{_ANSWER}`")
    return content[_ANSWER]


def _fits_a_form(field: Any, version: str) -> bool:
    match field:
        case {"type": "string" | "number" | "integer" | "boolean"}:
            return True
        case {"type": "array", "items": {"enum": _} | {"anyOf": [{"const": _}, *_]}}:
            return is_version_at_least(version, "2025-11-25")
    return False


def _has_fields(question: Question) -> bool:
    return isinstance((question.schema or {}).get("properties"), dict)


def _form_schema(question: Question) -> Schema:
    if question.kind == "approval":
        return _DECISION
    schema = question.schema or {"type": "string", "title": "Answer"}
    fields, required = (
        (schema["properties"], schema.get("required", [])) if _has_fields(question) else ({_ANSWER: schema}, [_ANSWER])
    )
    fields = {name: _field(one, schema.get("$defs", {})) for name, one in fields.items()}
    return {"type": "object", "properties": fields, "required": required}


def _field(schema: Any, definitions: dict[str, Schema]) -> Any:
    """Spell out what Pydantic writes for an enum and for an optional field, and drop a format that no form has."""
    match schema:
        case {"anyOf": [dict(kind), {"type": "null"}], **rest}:
            return _field(kind | {word: one for word, one in rest.items() if one is not None}, definitions)
        case {"$ref": str(reference), **rest}:
            return definitions.get(reference.rpartition("/")[2], {}) | rest
        case {"items": {"$ref": _} as items}:
            return schema | {"items": _field(items, definitions)}
        case {"format": kind, **rest} if kind not in ("email", "uri", "date", "date-time"):
            return rest
    return schema
