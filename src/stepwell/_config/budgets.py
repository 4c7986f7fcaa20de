"""The settings of budgets."""

from stepwell._config.section import Section


class BudgetsSettings(Section):
    pass


class PriceSettings(Section):
    pass
