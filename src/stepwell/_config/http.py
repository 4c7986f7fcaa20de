"""How the HTTP ports answer. docs/reference/configuration.md describes these."""

import re
from typing import Annotated

from pydantic import AfterValidator

from stepwell._config.access import check_host
from stepwell._config.section import Section


def _check_origin(origin: str) -> str:
    if not (match := re.fullmatch(r"(https?)://([a-z0-9_.-]+|\[[\da-f:]+\])(:\d{1,5})?/?", origin.lower())):
        raise ValueError(f'{origin!r:.80} is not an origin; write one such as "https://app.example.com"')
    # A browser leaves out the scheme's own port.
    scheme, host, port = match.groups("")
    return f"{scheme}://{host}{'' if (scheme, port) in (('http', ':80'), ('https', ':443')) else port}"


class HttpSettings(Section):
    """Holds `[http]`: the host names and the browser origins that the HTTP ports answer."""

    hosts: list[Annotated[str, AfterValidator(check_host)]] = []
    cors_origins: list[Annotated[str, AfterValidator(_check_origin)]] = []
