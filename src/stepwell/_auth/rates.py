"""Each tenant's rate of calls, as this process alone counts it."""

import math
import time

from stepwell._config.access import AuthSettings
from stepwell.errors import RateLimited


class TenantRateLimiter:
    """Limits each tenant's calls with a token bucket, which is kept as the time at which it will be full again."""

    def __init__(self, settings: AuthSettings) -> None:
        self._settings = settings
        self._full_at: dict[str, float] = {}

    def count(self, tenant: str) -> None:
        """Count one call, or raise RateLimited."""
        if not (rate := self._settings.tenant_rates.get(tenant, self._settings.rate)):
            return
        now, each = time.monotonic(), rate.seconds / rate.starts
        owed = max(0.0, self._full_at.get(tenant, now) - now)
        if (early := owed - (rate.starts - 1) * each) > 0:
            wait = math.ceil(1000 * early) / 1000
            error = RateLimited(
                f"the tenant may make {rate.starts} calls in {rate.seconds:g} s; try again in {wait:g} s"
            )
            error.retry_after = wait
            raise error
        self._full_at[tenant] = now + owed + each
