"""Removes a model call's credentials from the errors that quote them."""

import contextlib
import re
from typing import Any

from pydantic import SecretStr

_SECRET_NAME = re.compile("auth|key|token|secret|cookie|sig|password|credential|^code$", re.IGNORECASE)
_SHORTEST_SECRET = 8
_OF_THE_BYTES = ("content-length", "content-encoding", "transfer-encoding")


class Credentials:
    """The credentials of an HTTP request and of a LangChain model, which a server or an HTTP library may quote.

    The graph must not get them either, since an error that it lets through is stored with its run.
    """

    def __init__(self, request: Any, model: object = None) -> None:
        fields = getattr(model, "__dict__", {}).values()
        secrets = [one.get_secret_value() for one in fields if isinstance(one, SecretStr)]
        if request is not None:
            sent = (*request.headers.items(), *request.url.params.items(), ("password", request.url.password))
            secrets += (value for name, value in sent if _SECRET_NAME.search(name))
        words = {word for secret in secrets for word in str(secret).split()}
        self._words = sorted((word for word in words if len(word) >= _SHORTEST_SECRET), key=len, reverse=True)

    def redact(self, text: str) -> str:
        for word in self._words:
            text = text.replace(word, "[redacted]")
        return text

    def remove_from(self, error: BaseException) -> None:
        """Edit an error in place, and those that its traceback would show. A recording holds its attributes too."""
        errors, seen = [error], {id(error)}

        def cleaned(value: Any) -> Any:
            if type(value) is str:
                return self.redact(value)
            if type(value) is tuple:
                return tuple(map(cleaned, value))
            if type(value).__name__ == "Response" and type(value).__module__ in ("httpx", "httpx2"):
                return self._redacted_response(value)
            if isinstance(value, BaseException | dict | list) and id(value) not in seen:
                seen.add(id(value))
                if isinstance(value, BaseException):
                    errors.append(value)
                else:
                    for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                        if (new := cleaned(item)) is not item:
                            value[key] = new
            return value

        for one in errors:
            one.args = cleaned(one.args)
            cleaned((vars(one), one.__cause__, one.__context__))

    def _redacted_response(self, response: Any) -> Any:
        # It may be a stream that was never read.
        with contextlib.suppress(RuntimeError):
            if (text := self.redact(response.text)) != response.text:
                headers = headers_for_other_bytes(response)
                return type(response)(response.status_code, headers=headers, content=text, request=response.request)
        return response


def headers_for_other_bytes(response: Any) -> list[tuple[str, str]]:
    return [(name, value) for name, value in response.headers.multi_items() if name not in _OF_THE_BYTES]
