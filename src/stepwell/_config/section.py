"""What all sections of the settings share."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Priority = Annotated[int, Field(ge=-100, le=100)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)
