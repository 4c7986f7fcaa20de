"""Renders templates to responses."""

import secrets
from typing import Any

import jinja2
from grpc import StatusCode
from starlette.requests import Request
from starlette.responses import Response

from stepwell._tools.advice import without_advice
from stepwell.errors import InvalidArgument, StepwellError
from stepwell_observer.console import commands, cookies, formatting, json_text
from stepwell_observer.console.markdown import render_markdown
from stepwell_observer.console.urls import here, url
from stepwell_observer.console.visitor import current_visitor, may

_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.FAILED_PRECONDITION: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNAVAILABLE: 503,
}


def number_in(request: Request, name: str, default: int) -> int:
    text = request.query_params.get(name, "")
    if text and not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InvalidArgument(f"{name} is {text[:80]!r}; write a whole number")
    return int(text) if text else default


def status_of(error: StepwellError) -> int:
    return _STATUSES.get(error.code, 500)


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    response = Response(status_code=status, media_type="text/html")
    page = _templates.get_template(template).render(
        query=request.query_params,
        here=lambda **changes: here(request, **changes),
        token=cookies.form_token(request, response),
        signed_in=bool(cookies.credential_of(request)),
        **values,
    )
    # JSON can spell a lone surrogate, and UTF-8 cannot.
    response.body = page.encode(errors="replace")
    response.headers["Content-Length"] = str(len(response.body))
    return response


def macros_of(request: Request, template: str) -> Any:
    """Return a template's macros, to render parts of a page that `render` has already sent."""
    return _templates.get_template(template).make_module({"token": cookies.form_token(request, Response())})


class _CurrentVisitor:
    """Stands for each request's visitor among the globals, which are all that an imported macro sees."""

    def __getattr__(self, name: str) -> Any:
        return getattr(current_visitor(), name)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {
    "url": url,
    "unique": secrets.token_urlsafe,
    "command": commands.command,
    "may": may,
    "visitor": _CurrentVisitor(),
    "word": formatting.word,
}
_templates.filters |= {
    "as_json": json_text.highlight,
    "indented": json_text.indent,
    "is_json": json_text.is_structured,
    "unquoted": json_text.unquoted,
    "explained": commands.explain,
    "explained_error": commands.explain_error,
    "has_advice": lambda text: without_advice(text) != text.removeprefix("Error: "),
    "tokens": formatting.tokens,
    "usd": formatting.usd,
    "count": formatting.count,
    "dollars": formatting.dollars,
    "duration": formatting.duration,
    "elapsed": formatting.elapsed,
    "markdown": render_markdown,
    "moment": formatting.moment,
    "number": "{:,}".format,
    "path": formatting.path,
    "seconds": formatting.seconds,
    "sentence": formatting.sentence,
    "status": formatting.status,
}
