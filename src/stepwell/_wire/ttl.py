"""A session's time to live, which LangGraph writes in minutes and the protos as a duration."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from stepwell.errors import InvalidArgument
from stepwell.v1.session_pb2 import Ttl, TtlStrategy

_SHORTEST, _LONGEST = timedelta(milliseconds=1), timedelta(days=36_500)

Minutes = Annotated[float, Field(gt=0, le=_LONGEST // timedelta(minutes=1))]
Strategy = Literal["delete", "keep_latest"]


def ttl_in_minutes(minutes: float, strategy: Strategy) -> Ttl:
    ttl = Ttl(strategy=TtlStrategy.Value(f"TTL_STRATEGY_{strategy.upper()}"))
    ttl.duration.FromTimedelta(max(timedelta(minutes=minutes), _SHORTEST))
    return ttl


def check_ttl(ttl: Ttl) -> Ttl:
    """One with no duration stands for no TTL."""
    if ttl.strategy not in TtlStrategy.values():
        raise InvalidArgument(f"ttl.strategy is {ttl.strategy}; choose DELETE or KEEP_LATEST")
    seconds = ttl.duration.seconds + ttl.duration.nanos / 10**9
    if ttl.HasField("duration") and not _SHORTEST.total_seconds() <= seconds <= _LONGEST.total_seconds():
        raise InvalidArgument(f"ttl is {seconds:g} seconds; give from a millisecond to 100 years")
    return ttl
