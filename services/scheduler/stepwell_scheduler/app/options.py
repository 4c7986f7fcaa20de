"""How options that a client sends as JSON are read. One that is not declared is refused by name, and never ignored."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from stepwell.errors import InvalidArgument

T = TypeVar("T", bound="Options")


class Options(BaseModel):
    """The base of a set of options."""

    # Built at the first request that needs one, so that a scheduler starts no slower.
    model_config = ConfigDict(extra="forbid", defer_build=True)
    nullable: ClassVar[tuple[str, ...]] = ()
    """The options for which null means something other than absent."""


def read_options(kind: type[T], given: Mapping[str, Any]) -> T:
    """To the SDKs, null is the same as absent."""
    try:
        return kind.model_validate(
            {name: one for name, one in given.items() if one is not None or name in kind.nullable}
        )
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
