"""What all sections of the settings share."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from stepwell._wire.priorities import MAX_PRIORITY


def _refuse_nul(path: object) -> object:
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character; delete it")
    return path


NoNul = AfterValidator(_refuse_nul)
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Priority = Annotated[int, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY)]


class Section(BaseModel):
    """Every table of settings derives from this model, which is immutable and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_flag_for_number(cls, value: object, validate: Callable[[object], object]) -> object:
        """pydantic would read `max_steps = true` as 1."""
        valid = validate(value)
        if isinstance(value, bool) and not isinstance(valid, bool):
            raise ValueError(f"it takes a number, not {str(value).lower()}")
        return valid
