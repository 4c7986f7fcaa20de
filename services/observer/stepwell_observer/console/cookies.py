"""The visitor's credential, and the token that proves a form to be the console's own. The server keeps neither."""

import hmac
import re
import secrets
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from stepwell_observer.console.urls import url

CREDENTIAL = "stepwell_credential"
_NONCE = "stepwell_nonce"
# A bearer token's alphabet, and what fits in a cookie beside its name.
WELL_FORMED = re.compile(r"[A-Za-z0-9._~+/=-]{1,4000}")


def credential_of(request: Request) -> str:
    credential = request.cookies.get(CREDENTIAL, "")
    return credential if WELL_FORMED.fullmatch(credential) else ""


def keep_credential(request: Request, response: Response, credential: str) -> None:
    response.set_cookie(CREDENTIAL, credential, samesite="strict", **_attributes(request))
    # Behind a proxy that adds no header, the Origin of this POST is the first sign of HTTPS.
    response.set_cookie(_NONCE, request.cookies[_NONCE], samesite="lax", **_attributes(request))


def drop_credential(request: Request, response: Response) -> None:
    response.delete_cookie(CREDENTIAL, samesite="strict", **_attributes(request))


def form_token(request: Request, response: Response) -> str:
    """Return the CSRF token of a form.

    It is keyed by the credential too, so that a neighbouring site that can plant a nonce still cannot make one.
    """
    if not (nonce := request.cookies.get(_NONCE)):
        nonce = secrets.token_urlsafe()
        # Under Strict, a link from another site would replace the nonce, and void the forms of other tabs.
        response.set_cookie(_NONCE, nonce, samesite="lax", **_attributes(request))
    return _sign(request, nonce)


async def read_form(request: Request) -> dict[str, str]:
    """Check a POST's CSRF token, and return its fields. No handler reads them in any other way."""
    async with request.form(max_files=0, max_fields=256) as form:
        # A browser sends each line break as CRLF.
        fields = {name: str(value).replace("\r\n", "\n") for name, value in form.items()}
    nonce = request.cookies.get(_NONCE)
    if not nonce or not hmac.compare_digest(fields.get("token", "").encode(), _sign(request, nonce).encode()):
        raise HTTPException(403, "this form is out of date, or is not the console's own; open the page again")
    return fields


def _sign(request: Request, nonce: str) -> str:
    return hmac.new(credential_of(request).encode(), nonce.encode(), "sha256").hexdigest()


def _attributes(request: Request) -> dict[str, Any]:
    # The path keeps a cookie from the other applications of a shared host.
    return {"httponly": True, "secure": _is_secure(request), "path": url("") or "/"}


def _is_secure(request: Request) -> bool:
    """Say whether the browser uses HTTPS.

    Behind a proxy that ends TLS, only the headers tell. To believe a false one costs its sender a cookie.
    """
    told = (request.url.scheme, request.headers.get("x-forwarded-proto", ""), request.headers.get("origin", ""))
    return any(scheme.startswith("https") for scheme in told)
