"""The headers that the settings add to every webhook."""

import os
import re

from stepwell._config.webhooks import WebhookSettings
from stepwell.errors import ConfigError

_VARIABLE = re.compile(r"\$\{\{\s*env\.(\w+)\s*\}\}")
_NAME = re.compile(r"(?!(host|content-length|transfer-encoding)$)[\w-]+", re.ASCII | re.IGNORECASE)


def fill_headers(settings: WebhookSettings) -> dict[str, str]:
    """Put each `${{ env.NAME }}` in its place. No error shows a value, which may be a token."""
    return {name.lower(): _fill(name, text, settings.env_prefix) for name, text in settings.headers.items()}


def _fill(header: str, template: str, prefix: str) -> str:
    owner = f"webhooks.headers.{header:.80}"

    def read(match: re.Match[str]) -> str:
        if not match[1].startswith(prefix):
            raise ConfigError(f"{owner}: {match[1]} does not begin with {prefix}, which is webhooks.env_prefix")
        if match[1] not in os.environ:
            raise ConfigError(f"{owner}: {match[1]} is not set; give it to every scheduler")
        return os.environ[match[1]]

    if not _NAME.fullmatch(header):
        raise ConfigError(f"{owner}: a webhook cannot be given a header of that name")
    if "${{" in _VARIABLE.sub("", template):
        raise ConfigError(f"{owner}: write a variable as ${{{{ env.NAME }}}}")
    value = _VARIABLE.sub(read, template).strip()
    if not (value.isascii() and value.isprintable()):
        raise ConfigError(f"{owner}: its value must be one line of ASCII")
    return value
