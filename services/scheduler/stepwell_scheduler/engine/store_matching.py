"""What the filters of a store's search, and the patterns of its namespace listing, select."""

import operator
from collections.abc import Callable
from typing import Any

from langgraph.store.base import MatchCondition

from stepwell.errors import InvalidArgument

Test = Callable[[Any], bool]

WILDCARD = "*"
_MAX_REQUIRED_TEXTS = 4
_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def fields_test(wanted: dict[str, Any]) -> Test:
    """Give a test of an object's fields, in which a missing one counts as null."""
    tests = {name: _value_test(value) for name, value in wanted.items()}
    return lambda found: isinstance(found, dict) and all(test(found.get(name)) for name, test in tests.items())


def required_texts(wanted: dict[str, Any]) -> list[bytes]:
    """Give a few strings that the JSON of any object that passes the filter holds, for SQL to narrow a search by."""
    operands = (value.get("$eq") if isinstance(value, dict) else value for value in wanted.values())
    # JSON has several ways to write a character that needs an escape.
    plain = (one for one in operands if isinstance(one, str) and one.isprintable() and not {'"', "\\"} & set(one))
    return [f'"{text}"'.encode() for text in plain][:_MAX_REQUIRED_TEXTS]


def _value_test(wanted: Any) -> Test:
    if isinstance(wanted, dict):
        if not any(str(name).startswith("$") for name in wanted):
            return fields_test(wanted)
        tests = [_operator_test(name, operand) for name, operand in wanted.items()]
        return lambda found: all(test(found) for test in tests)
    if isinstance(wanted, list | tuple):
        tests = [_value_test(value) for value in wanted]
        return lambda found: (
            isinstance(found, list)
            and len(found) == len(tests)
            and all(test(value) for test, value in zip(tests, found, strict=True))
        )
    return lambda found: bool(found == wanted)


def _operator_test(name: str, operand: Any) -> Test:
    if name in _EQUALITIES:
        return lambda found: bool(_EQUALITIES[name](found, operand))
    if name not in _ORDERINGS:
        raise InvalidArgument(f"a store filter has no operator {name!r}; use {', '.join(_EQUALITIES | _ORDERINGS)}")

    def ordered(found: Any) -> bool:
        try:
            return bool(_ORDERINGS[name](_number(found), _number(operand)))
        except (TypeError, ValueError):
            return isinstance(found, str) and isinstance(operand, str) and bool(_ORDERINGS[name](found, operand))

    return ordered


def _number(value: Any) -> float:
    # As floats, two long integers could compare as equal.
    return value if isinstance(value, int) else float(value)


def namespace_matches(namespace: tuple[str, ...], condition: MatchCondition, wildcard: str | None) -> bool:
    length = len(condition.path)
    if length > len(namespace):
        return False
    start = 0 if condition.match_type == "prefix" else len(namespace) - length
    return all(wanted in (wildcard, label) for wanted, label in zip(condition.path, namespace[start:], strict=False))
