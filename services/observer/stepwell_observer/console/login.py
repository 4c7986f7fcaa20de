"""Signing in and out."""

import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from stepwell.errors import Unauthenticated
from stepwell_observer.console import cookies
from stepwell_observer.console.rendering import render
from stepwell_observer.console.urls import here, url
from stepwell_observer.console.visitor import identify

# A browser takes "//host" and "/\host" for another site, and drops tabs and line breaks before it looks.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


async def show(request: Request) -> Response:
    return render(request, "login.html", next=url("/"))


async def ask(request: Request, error: Exception) -> Response:
    return render(
        request,
        "login.html",
        401,
        # The path of a form is no page to come back to.
        next=_own_page(here(request) if request.method == "GET" else ""),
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
        await identify(request, credential)
    except Unauthenticated as error:
        return render(request, "login.html", 401, next=next, problem=str(error))
    response = RedirectResponse(next, 303)
    cookies.keep_credential(request, response, credential)
    return response


async def log_out(request: Request) -> Response:
    response = RedirectResponse(url("/login"), 303)
    # Another tab may have signed out already. Another site's form also comes without the cookie, and must not drop it.
    if cookies.credential_of(request):
        await cookies.read_form(request)
        cookies.drop_credential(request, response)
    return response


def _own_page(address: str) -> str:
    return address if _OWN_PAGE.fullmatch(address) and address.startswith(url("/")) else url("/")


ROUTES = {"GET /login": show, "POST /login": log_in, "POST /logout": log_out}
