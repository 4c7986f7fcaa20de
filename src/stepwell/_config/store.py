"""The settings of the long-term store. docs/guides/store.md describes them."""

from typing import Annotated

from pydantic import AfterValidator, Field

from stepwell._config.section import Section

MAX_FIELDS, MAX_FIELD_LENGTH = 100, 256
MAX_TTL_MINUTES = 36500 * 24 * 60
_MAX_DIMS = 8192
_USER = "{user}"

_Minutes = Annotated[float, Field(gt=0, le=MAX_TTL_MINUTES)]
_FieldPath = Annotated[str, Field(min_length=1, max_length=MAX_FIELD_LENGTH)]


def _check_prefix(labels: list[str]) -> list[str]:
    if _USER not in labels:
        raise ValueError(f'every end user would share {labels}; make one label "{_USER}", as in ["notes", "{_USER}"]')
    return labels


class IndexSettings(Section):
    """Holds `[store.index]`: how items are embedded for semantic search."""

    embed: Annotated[str, Field(min_length=1)]
    dims: Annotated[int, Field(gt=0, le=_MAX_DIMS)]
    fields: Annotated[list[_FieldPath], Field(max_length=MAX_FIELDS)] | None = None
    version: str = ""
    """A change of this says that `embed` is another model now, though its name is the same."""


class TtlSettings(Section):
    """Holds `[store.ttl]`: when items expire. Its times are in minutes, as LangGraph's are."""

    default_ttl: _Minutes | None = None
    refresh_on_read: bool = True
    sweep_interval_minutes: _Minutes | None = None
    omit_expired: bool = True
    """False would only permit what never happens here, where an expired item is not served."""


class StoreSettings(Section):
    """Holds `[store]`: its index, its items' expiry, and the namespaces that an end user may reach."""

    index: IndexSettings | None = None
    ttl: TtlSettings = TtlSettings()
    user_namespaces: list[Annotated[list[str], AfterValidator(_check_prefix)]] = []

    def namespaces_of(self, user: str) -> list[tuple[str, ...]]:
        return [tuple(user if label == _USER else label for label in labels) for labels in self.user_namespaces]
