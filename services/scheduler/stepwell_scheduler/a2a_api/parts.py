"""A message's parts as a graph's text, data and files, and a reply as parts."""

import base64
import contextlib
import fnmatch
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import ContentTypeNotSupportedError
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Struct, Value

from stepwell._wire import user_json
from stepwell.errors import InvalidArgument
from stepwell_scheduler.app.conversation.replies import Reply

TEXT, JSON = "text/plain", "application/json"
FILE_TYPES = {"image/*": "image", "audio/*": "audio", "video/*": "video", "application/pdf": "file"}
"""The files that a chat takes, each with its type among LangChain's content blocks."""

_MAX_EXACT = 2**53
"""A2A's numbers are doubles, which hold each whole number up to this one."""
_MAX_DEPTH = 28
"""Each level of JSON is up to three of protobuf, whose parsers stop at 100."""


class Content(NamedTuple):
    """What a user's message says."""

    text: str | None
    data: Any
    files: list[dict[str, Any]]
    """As LangChain's content blocks."""


def read_parts(parts: Iterable[a2a.Part]) -> Content:
    """Texts are joined by line breaks, and objects are merged."""
    texts, data, files = list[str](), list[Any](), list[dict[str, Any]]()
    for part in parts:
        kind = part.WhichOneof("content")
        media_type = part.media_type.partition(";")[0].strip().lower()
        if kind is None:
            raise InvalidArgument("each part of a message has one of: text, data, raw, url")
        if kind == "text":
            texts.append(part.text)
        elif kind == "data":
            data.append(from_value(part.data))
        elif kind == "raw" and media_type == JSON:
            data.append(user_json.parse("the file", _decoded(part.raw)))
        elif kind == "raw" and media_type.startswith("text/"):
            texts.append(_decoded(part.raw))
        else:
            files.append(_as_block(part, media_type))
    if len(data) > 1:
        if not all(isinstance(one, dict) for one in data):
            raise InvalidArgument("several data parts must all be JSON objects, which are merged")
        data = [{key: value for one in data for key, value in one.items()}]
    return Content("\n".join(texts) if texts else None, data[0] if data else None, files)


def from_value(value: Value | Struct) -> Any:
    """Give plain JSON, in which 3 is not 3.0. Keys are sorted, since protobuf gives them in any order."""
    if isinstance(value, Struct):
        return {key: from_value(value.fields[key]) for key in sorted(value.fields)}
    match kind := value.WhichOneof("kind"):
        case "struct_value":
            return from_value(value.struct_value)
        case "list_value":
            return [from_value(one) for one in value.list_value.values]
        case "number_value" if value.number_value.is_integer() and abs(value.number_value) <= _MAX_EXACT:
            return int(value.number_value)
        case "null_value" | None:
            return None
        case _:
            return getattr(value, kind)


def reply_parts(reply: Reply) -> list[a2a.Part]:
    parts = [a2a.Part(text=reply.text)] if reply.text else []
    parts += [part for block in reply.content if (part := _as_part(block))]
    return parts if reply.data is None else [*parts, data_part(reply.data)]


def data_part(data: Any) -> a2a.Part:
    """Data that a data part would change, or that a client could not parse from one, goes as JSON text."""
    if is_exact(data, _MAX_DEPTH):
        return a2a.Part(data=ParseDict(data, Value()), media_type=JSON)
    return a2a.Part(text=to_json(data), media_type=JSON)


def is_exact(data: Any, depth: int = user_json.MAX_DEPTH) -> bool:
    """Say whether it is no deeper than this, and a double can hold each of its whole numbers."""
    if isinstance(data, dict | list):
        items = data.values() if isinstance(data, dict) else data
        return depth > 0 and all(is_exact(item, depth - 1) for item in items)
    return not isinstance(data, int) or abs(data) <= _MAX_EXACT


def to_json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))


def _decoded(raw: bytes) -> str:
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidArgument("a text file must be UTF-8") from None


def _as_block(part: a2a.Part, media_type: str) -> dict[str, Any]:
    kind = next((kind for pattern, kind in FILE_TYPES.items() if fnmatch.fnmatchcase(media_type, pattern)), None)
    if kind is None:
        known = ", ".join(FILE_TYPES)
        raise ContentTypeNotSupportedError(
            f"a file's mediaType is {media_type!r:.80}; send raw text or JSON, or: {known}"
        )
    block: dict[str, Any] = {"type": kind, "mime_type": media_type}
    if part.filename:
        block["extras"] = {"filename": part.filename}
    if part.HasField("raw"):
        return block | {"base64": base64.b64encode(part.raw).decode()}
    # Some models' clients would take anything else for a path on this machine.
    if not part.url.lower().startswith(("https://", "http://")):
        raise InvalidArgument(f"a file's url is {part.url!r:.80}; give one of HTTPS or HTTP, or send the file as raw")
    return block | {"url": part.url}


def _as_part(block: dict[str, Any]) -> a2a.Part | None:
    """Give a file's part, or None for any other block, such as reasoning or a tool call."""
    match block:
        case {"type": "image_url", "image_url": {"url": str(address)} | str(address)}:
            block = {"type": "image", "url": address}
    if block.get("type") not in FILE_TYPES.values():
        return None
    url, encoded, media_type = block.get("url"), block.get("base64"), block.get("mime_type")
    if isinstance(url, str) and (inline := re.fullmatch(r"data:([^;,]*);base64,(.*)", url, re.DOTALL)):
        media_type, encoded = inline.groups()
    extras = block.get("extras")
    name = block.get("filename") or (isinstance(extras, dict) and extras.get("filename"))
    about: dict[str, Any] = {"media_type": str(media_type or ""), "filename": str(name or "")}
    if isinstance(encoded, str):
        with contextlib.suppress(ValueError):
            return a2a.Part(raw=base64.b64decode(encoded), **about)
    return a2a.Part(url=url, **about) if isinstance(url, str) else data_part(block)
