"""What a search by attributes or by state values means, and the terms by which the index answers it.

A term is a 64-bit hash of a path and of the value there. A small value is indexed whole, so its terms decide a search.
Any other is opaque: it has one term that says so, and a search for its key has to read it. Stored data depends on the
hashes.
"""

import hashlib
import json
import struct
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from stepwell._wire import user_json
from stepwell._wire.assistants import assistant_id_of, to_assistant_id
from stepwell.errors import InvalidArgument
from stepwell.v1.session_pb2 import Session

MAX_KEY_TERMS = 64
"""A top-level key whose value has more parts than this is opaque."""
OPAQUE: Any = object()
"""Stands in a document for a value that was not worth reading."""

_MAX_TERMS = 1024
_MAX_FILTER_VALUES = 100
_IN_A_LIST = None


class Document(StrEnum):
    """Names the two things of a session that can be searched."""

    ATTRIBUTES = "attributes"
    VALUES = "values"


class Condition(NamedTuple):
    """Holds what a search asks of one top-level key."""

    terms: frozenset[int] | None
    """A session matches if it has them all. With None, only an opaque value could match."""
    opaque: frozenset[int]
    """A session that has one of these may match."""


def metadata_of(session: Session) -> dict[str, Any]:
    """Return a session's attributes as LangGraph's clients see them."""
    attributes = {name: json.loads(one.value_json) for name, one in sorted(session.attributes.items())}
    if not session.agent:
        return attributes
    # An edit gives a session an agent, and only a run gives it an assistant.
    is_settled = session.assistant_id or session.last_run_id or session.active_run_id
    assistant = (not is_settled and attributes.get("assistant_id")) or assistant_id_of(session)
    return attributes | {"graph_id": session.agent, "assistant_id": assistant}


def by_assistant_id(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return metadata, or a filter of it, as a search compares it: an agent's name is its system assistant's id."""
    name = metadata.get("assistant_id")
    return metadata | {"assistant_id": to_assistant_id(name)} if isinstance(name, str) else metadata


def contains(whole: Any, part: Any) -> bool:
    """Apply a filter: objects and lists match if they hold what is asked for, at any depth."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(key in whole and contains(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(contains(item, one) for item in whole) for one in part)
    return bool(whole == part) and isinstance(whole, bool) == isinstance(part, bool)


def parse_filter(document: Document, text: str) -> dict[str, Any]:
    wanted = user_json.parse(f"the filter of {document}", text) if text else {}
    if not isinstance(wanted, dict):
        raise InvalidArgument(f'the filter of {document} must be a JSON object, such as {{"plan": "gold"}}')
    return check_filter(by_assistant_id(wanted) if document is Document.ATTRIBUTES else wanted)


def check_filter(wanted: dict[str, Any]) -> dict[str, Any]:
    """Each of its values may be compared with each of a session's, on a loop that serves all tenants."""
    values = list(wanted.values())
    for value in values:
        if len(values) > _MAX_FILTER_VALUES:
            raise InvalidArgument(f"the filter has more than {_MAX_FILTER_VALUES} values; ask for fewer")
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
    return wanted


def terms_of(tenant: str, document: Document, values: Mapping[str, Any]) -> set[int]:
    """Return the terms under which a document is found. Its values are JSON's, or OPAQUE."""
    if len(values) > _MAX_TERMS:
        return {unindexed_term(tenant, document)}
    terms: set[int] = set()
    for key, value in values.items():
        own = _whole_terms((tenant, document, key), value) if len(terms) < _MAX_TERMS else None
        terms |= own or {term(tenant, document, key, "opaque")}
    return terms


def conditions_of(tenant: str, document: Document, wanted: Mapping[str, Any]) -> list[Condition]:
    unindexed = unindexed_term(tenant, document)
    return [
        Condition(
            _whole_terms((tenant, document, key), value), frozenset({unindexed, term(tenant, document, key, "opaque")})
        )
        for key, value in wanted.items()
    ]


def terms_for_any(tenant: str, document: Document, filters: Iterable[Mapping[str, Any]]) -> set[int]:
    """Return terms of which a document has one if it matches one of the filters, or none if there are no such terms."""
    terms: set[int] = set()
    for wanted in filters:
        if not wanted:
            return set()
        key, condition = next(iter(wanted)), conditions_of(tenant, document, wanted)[0]
        # Most documents have these, which say only what kind of value the key has.
        common = {term((tenant, document, key), kind) for kind in (list[Any](), dict[str, Any]())}
        terms |= {*condition.opaque, *sorted(condition.terms or (), key=common.__contains__)[:1]}
    return terms


def unindexed_term(tenant: str, document: Document) -> int:
    """Return the term of a document of which the index knows nothing."""
    return term(tenant, document)


def term(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).digest(), signed=True)


def pack_terms(terms: Collection[int]) -> bytes:
    return struct.pack(f">{len(terms)}q", *sorted(terms))


def unpack_terms(packed: bytes) -> set[int]:
    return set(struct.unpack(f">{len(packed) // 8}q", packed))


def _whole_terms(path: tuple[object, ...], value: Any) -> frozenset[int] | None:
    terms: set[int] = set()
    for part in _parts(path, value):
        if part is OPAQUE or len(terms) == MAX_KEY_TERMS:
            return None
        terms.add(term(*part))
    return frozenset(terms)


def _parts(path: tuple[object, ...], value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield path, {}
        for key, inner in value.items():
            yield from _parts((*path, key), inner)
    elif isinstance(value, list):
        yield path, []
        for item in value:
            # Terms could not tell whether two of an object's fields were in the same item.
            yield from [OPAQUE] if isinstance(item, dict | list) else _parts((*path, _IN_A_LIST), item)
    elif value is OPAQUE:
        yield OPAQUE
    else:
        yield path, int(value) if isinstance(value, float) and value.is_integer() else value
