"""Pages of a sorted query. A token holds the last row's place, so rows that come or go meanwhile shift nothing."""

import base64
from collections.abc import Sequence
from typing import Any

import msgpack
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import ColumnElement, Row, Select, literal, tuple_

from stepwell._wire.paging import bad_page_token, page_size
from stepwell.errors import InvalidArgument
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell.v1.session_pb2 import ListSessionsRequest

ListRequest = ListRunsRequest | ListSessionsRequest


def page_query(query: Select[Any], order: Sequence[ColumnElement[Any]], request: ListRequest) -> Select[Any]:
    """Sort a query by columns that are unique together, and cut it to the request's page and one more row."""
    if request.page_token:
        place = [
            literal(value, column.type) for column, value in zip(order, _parse(request.page_token, order), strict=True)
        ]
        # The first column alone is what an index can seek by.
        if request.ascending:
            query = query.where(order[0] >= place[0], tuple_(*order) > tuple_(*place))
        else:
            query = query.where(order[0] <= place[0], tuple_(*order) < tuple_(*place))
    query = query.add_columns(*(column.label(f"place_{index}") for index, column in enumerate(order)))
    sorted_by = order if request.ascending else [column.desc() for column in order]
    return query.order_by(*sorted_by).limit(page_size(request.page_size) + 1)


def cut_page(rows: Sequence[Row[Any]], request: ListRequest) -> tuple[Sequence[Row[Any]], str]:
    """Return the rows of a `page_query` that are on its page, and the next page's token."""
    if len(rows) <= (size := page_size(request.page_size)):
        return rows, ""
    place = [value for name, value in rows[size - 1]._asdict().items() if name.startswith("place_")]
    return rows[:size], base64.urlsafe_b64encode(msgpack.packb(place)).decode()


def time_bounds(created_us: ColumnElement[int], request: ListRequest) -> list[ColumnElement[bool]]:
    since, until = microseconds_in(request, "since_time"), microseconds_in(request, "until_time")
    if since is not None and until is not None and since >= until:
        raise InvalidArgument("since_time must be before until_time; swap them")
    return [*([] if since is None else [created_us >= since]), *([] if until is None else [created_us < until])]


def microseconds_in(request: Message, field: str) -> int | None:
    """Read a time that a caller may have given. The wire lets any two integers through."""
    time: Timestamp = getattr(request, field)
    try:
        return time.ToMicroseconds() if request.HasField(field) else None
    except ValueError:
        raise InvalidArgument(
            f"{field} has {time.seconds} seconds and {time.nanos} nanos; give a time between the years 1 and 9999"
        ) from None


def _parse(token: str, order: Sequence[ColumnElement[Any]]) -> list[Any]:
    try:
        place = msgpack.unpackb(base64.urlsafe_b64decode(token))
    except ValueError:
        raise bad_page_token(token) from None
    kinds = [column.type.python_type for column in order]
    if (
        not isinstance(place, list)
        or list(map(type, place)) != kinds
        or any(type(one) is int and one >= 2**63 for one in place)
    ):
        raise bad_page_token(token)
    return place
