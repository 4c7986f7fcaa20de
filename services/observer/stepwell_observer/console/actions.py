"""The one way in which the console takes a POST that changes something.

A handler is given a checked `Submission`, and returns `Done` or raises one of the catalogue's errors. A browser with
scripts gets either as JSON, and `actions.js` shows it in place. Any other gets a redirect, or its form again,
unless the action has pages of its own.

Several observers may serve one visitor, so a handler must be safe to repeat by itself. It gives the API the
submission's `request_id`, or names the version that the visitor saw.
"""

import asyncio
import functools
import uuid
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any

from cachetools import TTLCache
from google.protobuf.descriptor import EnumDescriptor
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from stepwell._config.units import parse_duration
from stepwell._wire.ids import digest
from stepwell._wire.names import numbers_of
from stepwell.errors import InvalidArgument, StepwellError, Unauthenticated, Unavailable
from stepwell_observer.console import json_text
from stepwell_observer.console.api import ApiClient
from stepwell_observer.console.cookies import credential_of, read_form
from stepwell_observer.console.formatting import sentence
from stepwell_observer.console.rendering import render, status_of
from stepwell_observer.console.urls import here
from stepwell_observer.console.visitor import identify

_UNSURE = "It may or may not have been done. It is safe to press the same button again."
_SIGNED_OUT = "You are signed out. Sign in in another tab, and press the button again."
_OWN_FIELDS = ("token", "once", "fixed")
# Over every limit of the API, which refuses it, and within what a timedelta holds.
_LONGEST_SECONDS = 1000 * 365 * 86400


def choice(name: str, text: str, enum: EnumDescriptor) -> Any:
    """Return the enum's value for one of its words, or its unspecified value for none."""
    if text and text not in numbers_of(enum):
        raise InvalidArgument(f"{name} is {text[:80]!r}; choose from: {', '.join(numbers_of(enum))}")
    return numbers_of(enum).get(text, 0)


@dataclass(frozen=True)
class Submission:
    """Holds a form whose forgery token has been checked."""

    request: Request
    api: ApiClient
    fields: dict[str, str]
    request_id: str
    """It is the same for each repeat of this form with these fields, on any observer."""

    @property
    def new_id(self) -> str:
        """This is a UUID for what the form makes, by which a repeat finds that it has been made."""
        return str(uuid.UUID(self.request_id, version=4))

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "")

    def number(self, name: str) -> int:
        text = self[name].strip().replace(",", "")
        if not (text.isascii() and text.isdigit() and len(text) < 19):
            raise InvalidArgument(f"{name} is {self[name][:80]!r}; write a whole number")
        return int(text)

    def query(self, name: str) -> str:
        """Return a part of the form's address. An id goes there, since a browser rewrites a field's line breaks."""
        return self.request.query_params.get(name, "")

    def json(self, name: str) -> str:
        """Return a field's JSON text, if it says exactly what it seems to. The API checks the rest."""
        return json_text.check_exact(self[name].strip())

    def duration(self, name: str) -> timedelta:
        try:
            return timedelta(seconds=min(parse_duration(self[name]), _LONGEST_SECONDS))
        except ValueError as error:
            raise InvalidArgument(str(error)[:300]) from None

    def choice(self, name: str, enum: EnumDescriptor) -> Any:
        return choice(name, self[name], enum)


@dataclass(frozen=True)
class Done:
    """Says what an action did, and which page shows it."""

    message: str
    location: str
    leaves: bool = False
    """Go to `location` even with scripts, which would otherwise load the visitor's own page again."""
    data: dict[str, Any] = field(default_factory=dict)
    """This is for a page's own script, which gets it in the form's `acted` event."""


class Stale(HTTPException):
    """Refuses a form, because what it would change is no longer as the visitor saw it."""

    def __init__(self, detail: str) -> None:
        super().__init__(409, detail)


Handler = Callable[[Submission], Awaitable[Done]]

_turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
_outcomes: TTLCache[str, Done] = TTLCache(maxsize=4096, ttl=600)


class Pages:
    """Answers an action for a browser without scripts."""

    def done(self, request: Request, done: Done) -> Response:
        return RedirectResponse(done.location, 303)

    async def failed(self, request: Request, fields: dict[str, str], status: int, problem: str) -> Response:
        """Return a page that explains a failure, and has the form again with all that the visitor typed."""
        fixed = {*fields.get("fixed", "").split(), *_OWN_FIELDS}
        hidden = {name: value for name, value in fields.items() if name in fixed and name != "token"}
        typed = {name: value for name, value in fields.items() if name not in fixed}
        return render(request, "action_failed.html", status, problem=problem, hidden=hidden, typed=typed)


_USUAL_PAGES = Pages()


def action(handler: Handler, pages: Pages = _USUAL_PAGES) -> Callable[[Request], Awaitable[Response]]:
    """Make a handler into the endpoint of a POST."""

    @functools.wraps(handler)
    async def endpoint(request: Request) -> Response:
        scripted = request.headers.get("accept") == "application/json"
        fields: dict[str, str] = {}
        try:
            fields = await read_form(request)
            await identify(request)
            done = await _run_once(handler, request, fields)
        except (StepwellError, HTTPException) as error:
            status, problem = _explain(error)
            if scripted:
                return JSONResponse({"problem": problem}, status)
            # A forged form must not come back with a valid token.
            if not fields:
                raise
            return await pages.failed(request, fields, status, problem)
        return JSONResponse(asdict(done)) if scripted else pages.done(request, done)

    return endpoint


async def _run_once(handler: Handler, request: Request, fields: dict[str, str]) -> Done:
    """Run a handler, unless this observer has done so for the same form. A repeat waits for the first to end."""
    given = sorted(f"{name}={value}" for name, value in fields.items() if name != "token")
    request_id = digest("console", here(request), *given).hex()
    key = digest(credential_of(request), request_id).hex()
    async with _turns.setdefault(key, asyncio.Lock()):
        if (done := _outcomes.get(key)) is None:
            done = await handler(Submission(request, ApiClient(request), fields, request_id))
            # With no mark of its own, the same form can be meant again later.
            if fields.get("once"):
                _outcomes[key] = done
        return done


def _explain(error: StepwellError | HTTPException) -> tuple[int, str]:
    """Return a failure's HTTP status, and what to tell the visitor."""
    match error:
        case HTTPException():
            return error.status_code, sentence(error.detail)
        case Unauthenticated():
            return 401, _SIGNED_OUT
        case Unavailable():
            return 503, f"{sentence(str(error))} {_UNSURE}"
    return status_of(error), sentence(str(error))
