"""The settings of traces. docs/traces.md describes them."""

from typing import Annotated, Literal, Self, get_args

from pydantic import model_validator

from stepwell._config.guardrails import PiiKind, PiiKinds, Texts
from stepwell._config.section import AnyCase, Section
from stepwell._config.units import Duration


class TraceSettings(Section):
    content: Annotated[Literal["full", "redacted", "off"], AnyCase] = "full"
    redact_pii: PiiKinds = list(get_args(PiiKind))
    redact_regex: Texts = []
    content_retention: Duration | None = None
    export_content: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.content == "full" and (stray := self.model_fields_set & {"redact_pii", "redact_regex"}):
            raise ValueError(f'`{min(stray)}` has no effect unless content = "redacted"')
        return self
