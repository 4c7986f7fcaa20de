"""The settings of guardrails."""

from stepwell._config.section import Section


class GuardrailSettings(Section):
    pass
