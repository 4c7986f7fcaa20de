"""Lays out JSON text token by token, so that each number and string stays as it was written."""

import json
import re
import unicodedata
from collections.abc import Iterator

from markupsafe import Markup, escape

_TOKENS = re.compile(r'"(?:[^"\\]|\\.)*+"?|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s{}\[\],:"]+')
_ONE_LINE = 60
_MAX_INDENT = 20


def is_structured(text: str) -> bool:
    try:
        return text.lstrip().startswith(("{", "[")) and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False


def indent(text: str) -> str:
    return "".join(piece for piece, _ in _lay_out(text, room=0))


def highlight(text: str) -> Markup:
    pieces = _lay_out(text, _ONE_LINE)
    return Markup("".join(f'<span class="{kind}">{escape(one)}</span>' if kind else one for one, kind in pieces))


def _lay_out(text: str, room: int) -> Iterator[tuple[str, str]]:
    """Each piece and its class. Only white space and punctuation have none."""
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
    """A character that has no shape, or that reverses its neighbours, could hide what an approver agrees to."""
    if token.isascii():
        return token
    return "".join(json.dumps(one)[1:-1] if unicodedata.category(one) in ("Cc", "Cf") else one for one in token)
