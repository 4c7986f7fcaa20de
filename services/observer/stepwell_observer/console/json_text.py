"""Lays out and checks JSON text, so that each number and string that a person sees is the one that is meant."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

from markupsafe import Markup, escape

from stepwell.errors import InvalidArgument

_TOKENS = re.compile(r'"(?:[^"\\]|\\.)*+"?|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s{}\[\],:"]+')
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)
"""The letters, marks and symbols that Unicode counts as printable, and that are drawn as nothing or as a space."""
_ONE_LINE = 60
_MAX_INDENT = 20


def is_structured(text: str) -> bool:
    try:
        return text.lstrip().startswith(("{", "[")) and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False


def unquoted(text: str) -> str:
    """Return a JSON string's own text, and any other JSON as it is."""
    with contextlib.suppress(ValueError):
        return str(json.loads(text)) if text.startswith('"') else text
    return text


def indent(text: str) -> str:
    return "".join(piece for piece, _ in _lay_out(text, room=0))


def highlight(text: str) -> Markup:
    pieces = _lay_out(text, _ONE_LINE)
    return Markup("".join(f'<span class="{kind}">{escape(one)}</span>' if kind else one for one, kind in pieces))


def check_exact(text: str) -> str:
    """Return a person's JSON text, unless it would be read as something other than what it seems to say."""
    for number, line in enumerate(text.split("\n"), 1):
        if hidden := next(filter(_is_hidden, line.replace("\t", "")), None):
            raise InvalidArgument(
                f"line {number} has a character that cannot be seen; remove it, or write it as {_visible(hidden)}"
            )
    # The gateway explains what is wrong with text that is no JSON.
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(text, object_pairs_hook=_refuse_repeated_key, parse_float=_refuse_rounding)
    return text


def _refuse_repeated_key(pairs: list[tuple[str, Any]]) -> None:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InvalidArgument(f"the key {key!r:.80} is given {count} times; keep one")


def _refuse_rounding(text: str) -> None:
    with contextlib.suppress(InvalidOperation):
        if Decimal(text) == Decimal(repr(float(text))):
            return
    raise InvalidArgument(f"{text:.80} would be rounded to {float(text)}; write a number that a float can hold")


def _lay_out(text: str, room: int) -> Iterator[tuple[str, str]]:
    """Yield each piece and its class. Only white space and punctuation have none."""
    tokens = _TOKENS.findall(text)
    # For each open bracket, what breaks the line between its items: nothing, if they fit in the room.
    breaks: list[str] = []
    for index, token in enumerate(tokens):
        match token:
            case "{" | "[":
                fits = _closes_within(tokens[index : index + room], room)
                breaks.append("" if fits else "\n" + "  " * min(len(breaks) + 1, _MAX_INDENT))
                yield token + breaks[-1], ""
            case "}" | "]" if breaks:
                yield breaks.pop()[:-2] + token, ""
            case "," if breaks:
                yield token + (breaks[-1] or " "), ""
            case ":":
                yield ": ", ""
            case _:
                is_key = tokens[index + 1 : index + 2] == [":"]
                yield _visible(token), "key" if is_key else "string" if token[0] == '"' else "literal"


def _closes_within(tokens: list[str], room: int) -> bool:
    depth = 0
    for token in tokens:
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        room -= len(token)
        if room < 0 or not depth:
            return room >= 0
    return False


def _visible(token: str) -> str:
    if token.isascii() and token.isprintable():
        return token
    return "".join(json.dumps(one)[1:-1] if _is_hidden(one) else one for one in token)


def _is_hidden(character: str) -> bool:
    """Say whether a character cannot be seen.

    A character that has no shape, or that reverses its neighbours, could hide what an approver agrees to.
    """
    return not character.isprintable() or bool(_BLANK.match(character))
