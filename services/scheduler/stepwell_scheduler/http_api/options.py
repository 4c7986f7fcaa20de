"""How a request's options are read. One that is not declared is refused by name, so none is ever ignored."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from stepwell.errors import InvalidArgument

T = TypeVar("T", bound=BaseModel)

MAX_LIST_BYTES = 128 * 2**20
_MAX_FILTER_VALUES = 100


def _check_filter(wanted: dict[str, Any]) -> dict[str, Any]:
    """Each of its values may be compared with each of a thread's, on the loop that serves all tenants."""
    values = list(wanted.values())
    for value in values:
        if len(values) > _MAX_FILTER_VALUES:
            raise InvalidArgument(f"the metadata filter has more than {_MAX_FILTER_VALUES} values; ask for fewer")
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
    return wanted


Wanted = Annotated[dict[str, Any], AfterValidator(_check_filter)]
AsList = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Names = Annotated[list[str], Field(max_length=1000), AsList]
Limit = Annotated[int, Field(ge=1, le=1000)]
Offset = Annotated[int, Field(ge=0, le=1_000_000)]


class Options(BaseModel):
    # Built at the first request that needs one, so that a scheduler starts no slower.
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Paged(Options):
    limit: Limit = 10
    offset: Offset = 0
    select: Names = []

    def page(self, items: list[Any]) -> list[Any]:
        return items[self.offset : self.offset + self.limit]


class CheckpointName(Options):
    thread_id: str | None = None
    checkpoint_ns: str | None = None
    checkpoint_id: str | None = None
    checkpoint_map: dict[str, Any] | None = None


def read_options(kind: type[T], given: Mapping[str, Any]) -> T:
    """To the SDKs, null is the same as absent."""
    try:
        return kind.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
    name = ".".join(part for part in problem["loc"] if isinstance(part, str))[:100]
    if problem["type"] == "extra_forbidden":
        raise InvalidArgument(f"Stepwell does not support the option {name!r}; leave it out")
    if problem["type"] == "missing":
        raise InvalidArgument(f"{name} is missing; add it")
    if problem["type"] == "literal_error":
        supported = problem["ctx"]["expected"]
        raise InvalidArgument(f"Stepwell does not support {name}={problem['input']!r:.80}; it supports {supported}")
    raise InvalidArgument(f"{name}: {problem['msg'].replace('Input should', 'it should')}")


def selected(whole: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    if unknown := [name for name in names if name not in whole]:
        raise InvalidArgument(f"Stepwell does not support select={unknown[0]!r:.80}; it supports {', '.join(whole)}")
    return {name: whole[name] for name in names} or whole


def contains(whole: Any, part: Any) -> bool:
    """The test of a metadata filter: objects and lists match if they hold what is asked for, at any depth."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(key in whole and contains(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(contains(item, one) for item in whole) for one in part)
    return bool(whole == part) and isinstance(whole, bool) == isinstance(part, bool)
