"""The terms by which a search finds a session's state."""

import json
from typing import Any

from stepwell._wire import search
from stepwell_scheduler import plain


def value_terms(tenant: str, values: Any) -> bytes:
    """Return a state's terms, packed. The cost does not grow with a conversation, which is opaque."""
    keys = {str(key): _as_json(one) for key, one in values.items()} if isinstance(values, dict) else {}
    return search.pack_terms(search.terms_of(tenant, search.Document.VALUES, keys))


def _as_json(value: Any) -> Any:
    if isinstance(value, dict | list | tuple) and len(value) >= search.MAX_KEY_TERMS:
        return search.OPAQUE
    if isinstance(value, list) and not all(isinstance(item, str | int | float | None) for item in value):
        return search.OPAQUE
    return json.loads(plain.to_json(value))
