"""The settings of traces. docs/guides/traces.md describes them."""

from typing import Annotated, Literal, get_args

from stepwell._config.guardrails import PiiKind, PiiKinds, Texts
from stepwell._config.section import AnyCase, Section
from stepwell._config.units import Duration

TraceContent = Annotated[Literal["full", "redacted", "off"], AnyCase]


class TraceSettings(Section):
    """Holds `[traces]`: how much content a trace captures, keeps and exports."""

    content: TraceContent = "full"
    redact_pii: PiiKinds = list(get_args(PiiKind))
    redact_regex: Texts = []
    content_retention: Duration | None = None
    export_content: bool = False
