"""The options that several routes share."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from stepwell._wire.search import check_filter
from stepwell.errors import InvalidArgument
from stepwell_scheduler.app.options import Options

MAX_LIST_BYTES = 128 * 2**20

Wanted = Annotated[dict[str, Any], AfterValidator(check_filter)]
AsList = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Names = Annotated[list[str], Field(max_length=1000), AsList]
Limit = Annotated[int, Field(ge=1, le=1000)]
Offset = Annotated[int, Field(ge=0, le=1_000_000)]


class Paged(Options):
    """The options of a route that answers with one page of a list."""

    limit: Limit = 10
    offset: Offset = 0
    select: Names = []

    def page(self, items: list[Any]) -> list[Any]:
        return items[self.offset : self.offset + self.limit]


class CheckpointName(Options):
    """The fields by which the SDKs name a checkpoint."""

    thread_id: str | None = None
    checkpoint_ns: str | None = None
    checkpoint_id: str | None = None
    checkpoint_map: dict[str, Any] | None = None


def selected(whole: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    if unknown := [name for name in names if name not in whole]:
        raise InvalidArgument(f"Stepwell does not support select={unknown[0]!r:.80}; it supports {', '.join(whole)}")
    return {name: whole[name] for name in names} or whole
