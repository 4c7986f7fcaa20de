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
    return "".join(piece for piece, _ in _lay_out(text, flat=False))


def highlight(text: str) -> Markup:
    pieces = _lay_out(text, flat=len(text) <= _ONE_LINE)
    return Markup("".join(f'<span class="{kind}">{escape(one)}</span>' if kind else one for one, kind in pieces))


def _lay_out(text: str, flat: bool) -> Iterator[tuple[str, str]]:
    """Each piece and its class. Only white space and punctuation have none."""
    tokens, depth = _TOKENS.findall(text), 0
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        line = "" if flat else "\n" + "  " * min(depth, _MAX_INDENT)
        match token:
            case "{" | "[":
                yield token + line, ""
            case "}" | "]":
                yield line + token, ""
            case ",":
                yield token + (line or " "), ""
            case ":":
                yield ": ", ""
            case _:
                yield _visible(token), "key" if following == ":" else "string" if token[0] == '"' else "literal"


def _visible(token: str) -> str:
    """A character that has no shape, or that reverses its neighbours, could hide what an approver agrees to."""
    if token.isascii():
        return token
    return "".join(json.dumps(one)[1:-1] if unicodedata.category(one) in ("Cc", "Cf") else one for one in token)
