"""The settings of memory. docs/guides/memory.md describes them."""

from typing import Annotated

from pydantic import Field, PositiveInt

from stepwell._config.section import Section

_Window = Annotated[int, Field(ge=1000)]
_Tokens = Annotated[int, Field(ge=50)]


class MemorySettings(Section):
    """Holds `[agents.NAME.memory]`: when a long conversation is compacted, and how."""

    context_window: _Window | None = None
    threshold: Annotated[float, Field(ge=0.1, le=0.9)] = 0.6
    every_turns: PositiveInt | None = None
    keep_turns: PositiveInt = 2
    max_result_tokens: _Tokens | None = None
    model: str | None = None
    model_window: _Window | None = None
    summary_tokens: _Tokens = 1000
