"""The limits on crons. docs/guides/crons.md describes these."""

from pydantic import NonNegativeInt

from stepwell._config.section import Section
from stepwell._config.units import Duration


class CronSettings(Section):
    """Holds `[crons]`: how many there may be, how often one may tick, and how long a token's cron lasts."""

    max_per_user: NonNegativeInt = 50
    max_per_tenant: NonNegativeInt = 10_000
    allow_seconds: bool = False
    token_lifetime: Duration = 30 * 86_400.0
