"""Asks a model for JSON, and finds it in whatever the model wraps it in."""

import ast
import contextlib
import json
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.constants import TAG_NOSTREAM

from stepwell._wire.user_json import MAX_DEPTH

T = TypeVar("T")

_CORRECTIONS = 2
# No string starts at an escaped quote, or one that never ends would be scanned again from each.
_STRING = r"""(?<!\\)"(?:[^"\\]|\\.)*+"|(?<![\w\\])'(?:[^'\\\n]|\\.)*+'"""
_COMMENT = r"(?<!:)//[^\n]*|/\*.*?(?:\*/|\Z)"
_BARE = r"\b[A-Za-z_]\w*+(?=\s*:)|\$\{[^{}]*\}"
_TOKEN = re.compile(rf"{_STRING}|{_COMMENT}|[\[\]{{}}]", re.DOTALL)
_START = re.compile(r"""\{\s*(?:["']|//|\w+\s*:)|\[\s*(?:\{|//)""")
# Some chat templates put the opening tag in the prompt.
_THINKING = re.compile(r"\A(?:\s*<(think|thinking|reasoning)>.*?(?:</\1>|\Z)|.*?</think>\n)", re.DOTALL)


class UnusableReply(ValueError):
    """Reports that a model's reply cannot be used. Its message tells the model what to correct."""


async def ask(model: BaseChatModel, messages: Sequence[BaseMessage], read: Callable[[str], T]) -> T:
    """Call the model, unseen by any watcher, and return what `read` makes of its reply.

    An unusable one goes back to the model, twice at most.
    """
    conversation = list(messages)
    while True:
        text = (await model.ainvoke(conversation, {"tags": [TAG_NOSTREAM]})).text
        try:
            return read(_THINKING.sub("", text))
        except UnusableReply as problem:
            if len(conversation) - len(messages) == 2 * _CORRECTIONS:
                raise UnusableReply(
                    f"after {_CORRECTIONS} corrections, the model's reply is unusable: {problem}"
                ) from None
            correction = f"That reply cannot be used: {problem}. Send all of it again, corrected, as JSON."
            # Providers refuse an empty message.
            conversation += [AIMessage(text.strip() or "(nothing)"), HumanMessage(correction)]


def json_values(text: str) -> list[Any]:
    """Return the outermost objects and lists of objects in a reply.

    The last is first, since a revision follows its draft.
    """
    values = [_parse(span) for span in _spans(text)]
    if values and values[-1] is None and any(values):
        raise UnusableReply("its last JSON value is malformed")
    return [value for value in reversed(values) if value is not None]


def field(item: dict[str, Any], *names: str) -> Any:
    """Return the value under the first of these names that is there, however it is capitalised or joined."""
    given = {_folded(key): value for key, value in item.items()}
    return next((given[key] for key in map(_folded, names) if given.get(key) is not None), None)


def other_keys(item: dict[str, Any], *names: str) -> list[str]:
    """Return the keys that `field` would find under none of these names."""
    known = set(map(_folded, names))
    return [key for key in item if _folded(key) not in known]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def load_json(text: str) -> Any:
    """Parse JSON text.

    A number that a checkpoint or a client could not hold stays text. Too deep a value is a ValueError.
    """
    value = json.loads(text, strict=False, parse_constant=str, parse_int=_whole_number, parse_float=_finite_number)
    if _is_deeper(value, MAX_DEPTH):
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    return value


def _folded(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.lower())


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(one, levels - 1) for one in inside)


def _finite_number(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


def _whole_number(digits: str) -> int | str:
    return int(digits) if len(digits) <= 20 and abs(int(digits)) < 2**63 else digits


def _spans(text: str) -> Iterator[str]:
    position = 0
    while start := _START.search(text, position):
        depth = 0
        for token in _TOKEN.finditer(text, start.start()):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            if depth > MAX_DEPTH:
                raise UnusableReply(f"its JSON is nested more than {MAX_DEPTH} levels deep")
            if not depth:
                position = token.end()
                yield text[start.start() : position]
                break
        else:
            # What is whole inside it would pass for a shorter plan.
            raise UnusableReply("its JSON breaks off before the end")


def _parse(span: str) -> Any:
    """Parse JSON, perhaps with comments, trailing commas, or bare keys and references, or else a Python literal."""
    for stray in (_COMMENT, r",(?=\s*[}\]])"):
        span = re.sub(rf"({_STRING})|{stray}", lambda match: match[1] or "", span, flags=re.DOTALL)
    span = re.sub(rf"({_STRING})|{_BARE}", lambda match: match[1] or json.dumps(match[0]), span)
    with contextlib.suppress(ValueError, RecursionError):
        return load_json(span)
    with (
        contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        return load_json(json.dumps(ast.literal_eval(span)))
    return None
