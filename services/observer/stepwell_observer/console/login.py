"""Signing in and out."""

import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from stepwell.errors import Unauthenticated
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell_observer.console import cookies
from stepwell_observer.console.api import ApiClient, if_allowed
from stepwell_observer.console.rendering import here, render

# A browser takes "//host" and "/\host" for another site, and drops tabs and line breaks before it looks.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


async def show(request: Request) -> Response:
    return render(request, "login.html", next="/")


async def ask(request: Request, error: Exception) -> Response:
    return render(
        request,
        "login.html",
        401,
        next=_own_page(here(request)),
        problem=str(error) if cookies.credential_of(request) else "",
        # A link from another site comes without the Strict cookie. A second request, from this page, has it.
        again=request.method == "GET" and request.headers.get("sec-fetch-site") == "cross-site",
    )


async def log_in(request: Request) -> Response:
    form = await cookies.read_form(request)
    credential = re.sub(r"(?i)^bearer\s+", "", form.get("credential", "").lstrip("\ufeff").strip())
    next = _own_page(form.get("next", ""))
    try:
        if not cookies.WELL_FORMED.fullmatch(credential):
            raise Unauthenticated("a key or a token is one word of at most 4,000 characters; paste it again")
        await if_allowed(ApiClient(request, credential).runs.ListRuns(ListRunsRequest(page_size=1)))
    except Unauthenticated as error:
        return render(request, "login.html", 401, next=next, problem=str(error))
    response = RedirectResponse(next, 303)
    cookies.keep_credential(request, response, credential)
    return response


async def log_out(request: Request) -> Response:
    await cookies.read_form(request)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(cookies.CREDENTIAL)
    return response


def _own_page(url: str) -> str:
    return url if _OWN_PAGE.fullmatch(url) else "/"
