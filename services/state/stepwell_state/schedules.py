"""What a cron expression means in a time zone. Times are in microseconds."""

import functools
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from stepwell.errors import InvalidArgument

_MAX_LENGTH = 256
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORM = "write minute, hour, day of the month, month and day of the week, such as '30 9 * * MON-FRI'"


class Schedule:
    """The ticks of an expression of five fields, or of six with the seconds last.

    Where clocks change, one that fixes its hour and minute ticks once: at the end of a skipped hour, and in the first
    of a repeated one. Any other follows the clock.
    """

    def __init__(self, expression: str, timezone: str) -> None:
        fields = _ALIASES.get(expression.strip().lower(), expression).split()
        fields = ["*" if one == "?" and index in (2, 4) else one for index, one in enumerate(fields)]
        self.has_seconds = len(fields) == 6
        self._zone, self._minutes = _zone(timezone), " ".join(fields[:5])
        try:
            if len(expression) > _MAX_LENGTH:
                raise CronSimError(f"it has more than {_MAX_LENGTH} characters")
            # CronSim treats a change of the clocks otherwise when it is given seconds, so it only parses them.
            self._seconds = sorted(CronSim(" ".join([*(fields[5:] or ["0"]), self._minutes]), datetime.min).seconds)
            if len(fields) < 5:
                raise CronSimError("wrong number of fields")
        except CronSimError as error:
            raise InvalidArgument(f"schedule {expression!r:.80} is malformed: {str(error).lower()}; {_FORM}") from None

    def next_after(self, time_us: int) -> int | None:
        """Return the first tick that is later than this time, or None if fifty years have none."""
        second = time_us // 10**6
        before = datetime.fromtimestamp(second - second % 60 - 1, self._zone)
        # In a repeated hour, CronSim also gives the times that have passed in its first round.
        ticks = (int(minute.timestamp()) + one for minute in CronSim(self._minutes, before) for one in self._seconds)
        return next((tick * 10**6 for tick in ticks if tick > second), None)


def _zone(name: str) -> tzinfo:
    if name in ("", "UTC"):
        return UTC
    if name not in _zone_names():
        raise InvalidArgument(f"timezone {name!r:.80} is unknown; give an IANA name, such as 'Europe/Paris'")
    return ZoneInfo(name)


@functools.cache
def _zone_names() -> set[str]:
    """The machine's own zone is left out, since replicas may differ in it."""
    return available_timezones() - {"localtime"}
