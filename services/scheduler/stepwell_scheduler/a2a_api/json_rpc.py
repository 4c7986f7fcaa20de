"""A2A's messages as JSON-RPC carries them."""

import re
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from stepwell.errors import InvalidArgument
from stepwell_scheduler.a2a_api.parts import is_exact
from stepwell_scheduler.a2a_api.sizes import check_values, convert

_BASE64 = re.compile(r"[\w+/\r\n-]*+[=\r\n]*+", re.ASCII)


def read_params(method: MethodDescriptor, params: object) -> Message:
    """Unknown fields are passed over, as A2A asks."""
    if not isinstance(params, dict):
        raise InvalidArgument("params must be a JSON object")
    check_values(params)
    _check_shapes(params)
    if not is_exact(params):
        raise InvalidArgument("A2A would round a whole number above 2^53; send it as a string")
    try:
        request = ParseDict(params, GetMessageClass(method.input_type)(), ignore_unknown_fields=True)
        # A state that nobody knows would be passed over too, and every task listed.
        if method.name == "ListTasks" and params.get("status") is not None:
            ParseDict({"status": params["status"]}, request)
    except (ParseError, DecodeError, TypeError, ValueError) as error:
        raise InvalidArgument(f"params is not a {method.input_type.name}: {error!s:.300}") from None
    return request


async def as_result(response: Message) -> dict[str, Any]:
    """A list has its fields even when they are empty, which protobuf's JSON would leave out."""
    empty: dict[str, dict[str, Any]] = {
        "ListTasksResponse": {"tasks": [], "nextPageToken": "", "totalSize": 0},
        "ListTaskPushNotificationConfigsResponse": {"configs": []},
    }
    return empty.get(response.DESCRIPTOR.name, {}) | await convert(response.ByteSize(), MessageToDict, response)


def _check_shapes(params: dict[str, Any]) -> None:
    """Protobuf's parser takes a string or a list for an empty message, and drops whatever is not base64 from a file."""
    if not isinstance(params.get("configuration"), dict | None):
        raise InvalidArgument("configuration must be a JSON object")
    match params:
        case {"message": {"parts": [*parts]}}:
            for raw in (part.get("raw") for part in parts if isinstance(part, dict)):
                if raw is not None and not (isinstance(raw, str) and _BASE64.fullmatch(raw)):
                    raise InvalidArgument("a part's raw must be the file's bytes in base64, and nothing else")
