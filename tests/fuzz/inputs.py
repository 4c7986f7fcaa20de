"""Strategies that several parsers share."""

import base64
import contextlib
import json

import msgpack
from hypothesis import strategies as st

NUMBERS = st.sampled_from(
    [0, 1, -1, 2, 0.5, -0.0, 1e-9, 1e300, 2**31, 2**32, 2**53, 2**63 - 1, 2**63, -(2**63), 2**64 - 1, 10**30, 10**400]
)
_SLIPS = [
    *"\0\t\n\r \"'\\/[]{}(),.:;=#%&?@*+-_$09aZé²٣ßİ\x7f\x85\xa0\u2028\u200b\u201c\ufeff\U0001f600",
    *("", "\r\n", "//", "${", "%00", "%ff", "null", "9" * 10, "9" * 19, "9" * 20, "9" * 5000, "x" * 300),
    *("[" * 2000, "(" * 2000, "{9999999999999999999999}"),
]
SLIPS = st.integers(0, len(_SLIPS) - 1).map(lambda place: _SLIPS[place])
"""What breaks a parser: its own punctuation, digits that are not ASCII, invisible characters, and too much of one."""
TEXTS = st.lists(SLIPS, max_size=3).map("".join) | st.text(max_size=8)


def nested(leaves, keys, max_leaves=6):
    """Lists and objects of these leaves."""
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=max_leaves,
    )


JSON = nested(st.none() | st.booleans() | NUMBERS | TEXTS, TEXTS)


@st.composite
def mutated(draw, original, pieces=SLIPS):
    """The text or the bytes, with one to three stretches replaced."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(original)))
        end = start + draw(st.sampled_from([0, 1, 1, 2, 5, len(original)]))
        original = original[:start] + draw(pieces) + original[end:]
    return original


@st.composite
def misshapen(draw, value, others=JSON):
    """The JSON value, with one of its parts replaced or left out."""
    if not (value and isinstance(value, dict | list)) or draw(st.integers(0, 7)) == 7:
        return draw(others)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 7)) == 7:
        del copy[key]
    else:
        copy[key] = draw(misshapen(value[key], others))
    return copy


def encoded(data):
    return base64.urlsafe_b64encode(data).decode()


@st.composite
def forged(draw, token):
    """The token as it is, with slips in its text or in its bytes, or with a part of its content replaced."""
    ways = [st.just(token), mutated(token)]
    with contextlib.suppress(ValueError):
        ways.append(misshapen(json.loads(token)).map(json.dumps))
    with contextlib.suppress(ValueError):
        data = base64.urlsafe_b64decode(token)
        ways.append(mutated(data, st.binary(max_size=10)).map(encoded))
        with contextlib.suppress(ValueError):
            shapes = misshapen(json.loads(data), JSON | st.just("\ud83d"))
            ways.append(shapes.map(lambda one: encoded(json.dumps(one).encode())))
        parts = st.integers(-(2**63), 2**64 - 1) | st.binary() | TEXTS | st.none() | st.floats()
        ways.append(misshapen(msgpack.unpackb(data), parts).map(lambda one: encoded(msgpack.packb(one))))
    return draw(st.one_of(ways))


@st.composite
def in_any_case(draw, text):
    capitals = draw(st.integers(0, 2 ** len(text) - 1))
    return "".join(one.upper() if capitals >> place & 1 else one for place, one in enumerate(text))
