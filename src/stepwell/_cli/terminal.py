"""Printing, such that a model's or a user's text cannot drive the terminal."""

import re
import sys

# Control characters but for tab and newline, the marks that reorder text, and what UTF-8 cannot encode.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(text.split())


def note(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)
