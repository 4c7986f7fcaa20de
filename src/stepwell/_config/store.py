"""What of the long-term store the HTTP API opens to an end user. docs/reference/http.md describes it."""

from typing import Annotated

from pydantic import AfterValidator

from stepwell._config.section import Section

_USER = "{user}"


def _check_prefix(labels: list[str]) -> list[str]:
    if _USER not in labels:
        raise ValueError(f'every end user would share {labels}; make one label "{_USER}", as in ["notes", "{_USER}"]')
    return labels


class StoreSettings(Section):
    """Holds `[store]`: the namespaces of the long-term store that an end user may reach."""

    user_namespaces: list[Annotated[list[str], AfterValidator(_check_prefix)]] = []

    def namespaces_of(self, user: str) -> list[tuple[str, ...]]:
        return [tuple(user if label == _USER else label for label in labels) for labels in self.user_namespaces]
