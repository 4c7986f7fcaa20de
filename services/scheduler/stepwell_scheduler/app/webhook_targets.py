"""Which URLs a run's webhooks go to."""

import re

import httpx

from stepwell._auth.principal import Principal
from stepwell._config import Settings
from stepwell._config.webhooks import WebhookSettings
from stepwell.errors import InvalidArgument, PermissionDenied

OPERATORS = ""
"""Stands for `webhooks.url`, which may hold a token that tenants must not read."""

# Narrower than the standard, so that no parser can find another host in it.
_URL = re.compile(r"(https?)://([a-z0-9_.-]+|\[[\da-f:]+\])(?::(\d{1,5}))?([/?][!-~]*)?", re.ASCII | re.IGNORECASE)


def targets_for(url: str, caller: Principal, settings: Settings) -> list[str]:
    if url := "" if settings.http.disable_webhooks else url:
        if caller.end_user:
            raise PermissionDenied("an end user cannot name a webhook; submit the run from your backend")
        check_allowed(url, settings.webhooks)
    return [url] * bool(url) + [OPERATORS] * bool(settings.webhooks.url)


def check_allowed(url: str, settings: WebhookSettings) -> None:
    if len(url) > settings.max_url_length or not (match := _URL.fullmatch(url)) or not _has_sound_host(url):
        raise InvalidArgument(
            f"the webhook {url!r:.80} must be a whole URL of up to {settings.max_url_length} ASCII characters, with "
            'no space and no credentials, such as "https://hooks.example.com/runs"'
        )
    scheme, host = match[1].lower(), match[2].lower()
    port = int(match[3] or (443 if scheme == "https" else 80))
    labels = host.split(".")
    # An address is not a name below any domain.
    wildcards = [] if labels[-1].isdigit() else [".".join(["*", *labels[start:]]) for start in range(1, len(labels))]
    if not any(f"{scheme}://{name}:{port}" in settings.allowed_hosts for name in (host, *wildcards)):
        raise InvalidArgument(f"webhooks may not go to {scheme}://{host}:{port}; add that to webhooks.allowed_hosts")
    if settings.secret is None:
        raise InvalidArgument("this Stepwell cannot sign a webhook; give its schedulers STEPWELL_WEBHOOKS__SECRET")


def _has_sound_host(url: str) -> bool:
    """The client decodes a name that begins with `xn--`, and raises no error of its own if that fails."""
    try:
        return bool(httpx.URL(url).host)
    except (httpx.InvalidURL, UnicodeError):
        return False
