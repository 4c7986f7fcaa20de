"""The settings of guardrails. docs/guides/guardrails.md describes them."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stepwell._config.section import AnyCase, Section
from stepwell._config.units import Duration

Stage = Literal["input", "arguments", "results", "output"]
PiiKind = Literal["email", "phone", "credit_card", "iban", "us_ssn", "ip", "mac_address"]

MINILM = "minilm"
MINILM_THRESHOLD = 0.47
"""The default threshold of similarity, which benchmarks/guardrails picked."""

_KINDS = ("keywords", "regex", "pii", "similar_to", "function")
_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Texts = Annotated[list[str], _OneOrMore]
PiiKinds = Annotated[list[Annotated[PiiKind, AnyCase]], _OneOrMore]


class GuardrailSettings(Section):
    """Configures one guardrail: what it looks for, at which stages, and what it does on a match."""

    on: Annotated[list[Annotated[Stage, AnyCase]], _OneOrMore]
    action: Annotated[Literal["block", "redact", "flag"], AnyCase] = "block"
    tools: Texts = []
    replacement: str | None = None
    on_error: Annotated[Literal["block", "allow"], AnyCase] = "block"
    timeout: Duration = 10.0

    keywords: Texts = []
    regex: Texts = []
    pii: PiiKinds = []
    similar_to: Texts = []
    function: str | None = None

    embeddings: str = MINILM
    threshold: Annotated[float, Field(gt=0, le=1)] = MINILM_THRESHOLD

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = self.model_fields_set
        if len(kinds := [kind for kind in _KINDS if getattr(self, kind)]) != 1:
            raise ValueError(f"a guardrail has one of {', '.join(_KINDS)}; this has {' and '.join(kinds) or 'none'}")
        if not self.on:
            raise ValueError("`on` is empty; list some of input, arguments, results, output")
        if self.tools and not {"arguments", "results"} & set(self.on):
            raise ValueError("`tools` has no effect unless `on` has arguments or results")
        if self.replacement is not None and self.action != "redact":
            raise ValueError('`replacement` has no effect unless action = "redact"')
        if not self.similar_to and (stray := given & {"embeddings", "threshold"}):
            raise ValueError(f"`{min(stray)}` has no effect without `similar_to`")
        if self.embeddings.partition(":")[0] != MINILM and "threshold" not in given:
            raise ValueError("set `threshold`, since each embedding model has a scale of its own")
        return self
