"""Turns a tool's result into data that LangGraph's serialiser gives back unchanged, and that data into an equal result.

Lists, dicts with string keys, ordinary messages and most scalars stay as they are. Anything else becomes a dict whose
`__stepwell__` says what it was. An object is remade from its attributes, with no code of its class run, and only if
that class is loaded already. Stored journals depend on these forms.
"""

import contextlib
import copyreg
import dataclasses
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import datetime
from typing import Any

import orjson
from langchain_core.messages import BaseMessage
from langchain_core.messages.base import TextAccessor
from langgraph.types import Send
from pydantic import BaseModel

from stepwell_scheduler.storage.values import pack, unpack

_KIND = "__stepwell__"
_SCALAR_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_RESPONSES = {"httpx:Response", "httpx2:Response"}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}


class Unrestorable(Exception):
    """No equal value of the same type can be made."""


def encode(value: Any) -> Any:
    """Raises Unrestorable."""
    try:
        return _encode(value)
    except RecursionError:
        raise Unrestorable("the value is circular, or nested too deeply") from None


def lost(error: Unrestorable) -> Any:
    """Give what stands for a value that could not be encoded."""
    return _tagged("lost", str(error))


def decode(data: Any) -> Any:
    """Raises Unrestorable."""
    if type(data) is list:
        return [decode(item) for item in data]
    if type(data) is not dict:
        return data
    if _KIND not in data:
        return {key: decode(item) for key, item in data.items()}
    kind, parts = data[_KIND], decode(data["parts"])
    match kind:
        case "lost":
            raise Unrestorable(parts[0])
        case "int":
            return int(parts[0], 16)
        case "str":
            return parts[0].decode(errors="surrogatepass")
        case "deque":
            return deque(*parts)
        case "defaultdict":
            return defaultdict(_FACTORIES[parts[0]], parts[1])
        case "Send":
            return Send(parts[0], parts[1], timeout=parts[2])
        case "datetime":
            return datetime.fromisoformat(parts[0]).replace(tzinfo=parts[1], fold=parts[2])
        case "response" if library := sys.modules.get(parts[0]):
            request = library.Request(parts[1], parts[2])
            return library.Response(parts[3], headers=parts[4], content=parts[5], request=request)
        case "response":
            raise Unrestorable(f"{parts[0]} is no longer loaded")
        case "object":
            return _remake(*parts)
        case "serialised" if _name_of(type(value := unpack(parts[1]))) == parts[0]:
            return value
        case "serialised":
            raise Unrestorable(f"the class {parts[0]} cannot be loaded")
    return _MAPPINGS[kind](dict(parts)) if kind in _MAPPINGS else _COLLECTIONS[kind](parts)


def _encode(value: Any) -> Any:
    kind = type(value)
    if _is_scalar(value):
        return value
    if kind is list:
        return [_encode(item) for item in value]
    if kind is dict and _has_plain_keys(value):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, BaseMessage) and is_ordinary(value):
        return value
    if kind is TextAccessor:
        return _encode(str(value))
    if kind is int:
        return _tagged("int", hex(value))
    if kind is str:
        return _tagged("str", value.encode(errors="surrogatepass"))
    if kind in _COLLECTIONS.values():
        return _tagged(kind.__name__, *value)
    if kind in _MAPPINGS.values():
        return _tagged(kind.__name__, *map(list, value.items()))
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return _tagged("defaultdict", value.default_factory.__name__, dict(value))
    if kind is deque:
        return _tagged("deque", list(value), value.maxlen)
    if kind is Send:
        return _tagged("Send", value.node, value.arg, value.timeout)
    if kind is datetime:
        return _tagged("datetime", value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold)
    if _name_of(kind) in _RESPONSES:
        with contextlib.suppress(RuntimeError):  # Its body has not been read, or it has no request.
            # The request's headers hold credentials, and the body is stored decoded.
            headers = [[*pair] for pair in value.headers.multi_items() if pair[0] != "content-encoding"]
            asked = value.request.method, str(value.request.url)
            return _tagged("response", kind.__module__, *asked, value.status_code, headers, value.content)
    if (state := _state_of(value)) is not None and _find_class(_name_of(kind)) is kind:
        return _tagged("object", _name_of(kind), state)
    with contextlib.suppress(Exception):
        copy = unpack(payload := pack(value))
        # The comparison of arrays is an array.
        if type(copy) is kind and (same.all() if hasattr(same := copy == value, "all") else same):
            return _tagged("serialised", _name_of(kind), payload)
    raise Unrestorable(f"a value of type {_name_of(kind)} cannot be stored")


def _tagged(kind: str, *parts: Any) -> dict[str, Any]:
    return {_KIND: kind, "parts": [_encode(part) for part in parts]}


def _is_scalar(value: Any) -> bool:
    if (kind := type(value)) is str:
        return bool(value.isascii() or value.encode(errors="replace").decode() == value)
    return bool(-(2**63) <= value < 2**63) if kind is int else value is None or kind in (bool, float, bytes)


def _has_plain_keys(value: dict[Any, Any]) -> bool:
    return _KIND not in value and all(type(key) is str and _is_scalar(key) for key in value)


def is_ordinary(message: BaseMessage) -> bool:
    """Say whether the serialiser gives the message back as it is."""
    if not type(message).__module__.startswith("langchain_core."):
        return False
    try:
        # It refuses a key that is no string, a lone surrogate, an integer of over 64 bits, and a cycle.
        orjson.dumps(fields := [vars(message), message.__pydantic_extra__], _skip_bytes)
    except TypeError:
        return False
    return _has_plain_types(fields)


def _skip_bytes(value: object) -> None:
    if type(value) is not bytes:
        raise TypeError


def _has_plain_types(value: Any) -> bool:
    if (kind := type(value)) not in (dict, list):
        return False
    for item in value.values() if kind is dict else value:
        if type(item) not in _SCALAR_TYPES and not _has_plain_types(item):
            return False
    return True


def _state_of(value: Any) -> Any:
    """Give the items of a named tuple, or the attributes of an object that is nothing else."""
    kind: Any = type(value)
    if isinstance(value, tuple):
        return list(value) if hasattr(kind, "_fields") else None
    if isinstance(value, BaseModel):
        return BaseModel.__getstate__(value)
    if dataclasses.is_dataclass(kind) and kind.__new__ is object.__new__:
        slots = {one.name: getattr(value, one.name) for one in dataclasses.fields(kind) if hasattr(value, one.name)}
        return slots | getattr(value, "__dict__", {})
    with contextlib.suppress(Exception):
        make, arguments, state, items, entries = value.__reduce_ex__(2)
        is_bare = (make, arguments, items, entries) == (vars(copyreg)["__newobj__"], (kind,), None, None)
        if is_bare and kind.__new__ is object.__new__ and kind.__getstate__ is object.__getstate__:
            return (state[0] or {}) | state[1] if isinstance(state, tuple) else state or {}
    return None


def _remake(name: str, state: Any) -> Any:
    if (kind := _find_class(name)) is None:
        raise Unrestorable(f"the class {name} is no longer loaded")
    if isinstance(state, list):
        return tuple.__new__(kind, state)
    value = object.__new__(kind)
    if isinstance(value, BaseModel):
        BaseModel.__setstate__(value, state)
    else:
        for attribute, item in state.items():
            object.__setattr__(value, attribute, item)
    return value


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _find_class(name: str) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = vars(found).get(part) if hasattr(found, "__dict__") else None
    return found if isinstance(found, type) else None
