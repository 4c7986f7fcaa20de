from datetime import UTC, datetime

import pytest

from stepwell.errors import InvalidArgument
from stepwell_state.schedules import Schedule


def ticks(expression, zone, after, count):
    schedule, time, found = Schedule(expression, zone), int(datetime.fromisoformat(f"{after}Z").timestamp() * 1e6), []
    for _ in range(count):
        time = schedule.next_after(time)
        found.append(f"{datetime.fromtimestamp(time / 1e6, UTC):%d %H:%M:%S}".removesuffix(":00"))
    return found


# In New York, 02:00 becomes 03:00 at 07:00 UTC on 14 March 2027, and 02:00 becomes 01:00 at 06:00 UTC on 7 November.
@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        pytest.param("0 9 * * *", "2027-03-13T00:00", ["13 14:00", "14 13:00"], id="keeps the local time"),
        pytest.param("30 2 * * *", "2027-03-13T08:00", ["14 07:00", "15 06:30"], id="skipped time"),
        pytest.param("0,30 2,3 * * *", "2027-03-14T00:00", ["14 07:00", "14 07:30", "15 06:00"], id="skipped times"),
        pytest.param("30 * * * *", "2027-03-14T06:00", ["14 06:30", "14 07:30"], id="hourly, skipped"),
        pytest.param("*/30 2 * * *", "2027-03-14T00:00", ["15 06:00"], id="interval within the skipped hour"),
        pytest.param("30 1 * * *", "2027-11-07T00:00", ["07 05:30", "08 06:30"], id="repeated time"),
        pytest.param("30 1 * * *", "2027-11-07T06:10", ["08 06:30"], id="planned in the second round"),
        pytest.param("30 1 * * * 5", "2027-11-07T00:00", ["07 05:30:05", "08 06:30:05"], id="repeated, with seconds"),
        pytest.param("30 * * * *", "2027-11-07T05:00", ["07 05:30", "07 06:30", "07 07:30"], id="hourly, repeated"),
    ],
)
def test_daylight_saving(expression, after, expected):
    assert ticks(expression, "America/New_York", after, len(expected)) == expected


@pytest.mark.parametrize(
    ("expression", "zone", "expected"),
    [
        ("@daily", "", ["02 00:00", "03 00:00"]),
        ("0 9 * * mon-fri", "Asia/Kolkata", ["01 03:30", "04 03:30"]),
        ("0 0 L * *", "UTC", ["31 00:00", "28 00:00"]),
        ("0 0 ? * MON", "", ["04 00:00", "11 00:00"]),
        ("0 0 3 * MON", "", ["03 00:00", "04 00:00"]),
        ("* * * * * */40", "", ["01 00:00:40", "01 00:01"]),
    ],
)
def test_the_forms_of_an_expression(expression, zone, expected):
    assert ticks(expression, zone, "2027-01-01T00:00", 2) == expected


@pytest.mark.parametrize(
    "expression",
    ["", "* * * *", "61 * * * *", "* * * * * * *", "0 0 30 2 *", "*/0 * * * *", "0 0 * * ²L", "1," * 200 + "1 * * * *"],
)
def test_a_malformed_expression_is_refused_by_name(expression):
    with pytest.raises(InvalidArgument, match=r"^schedule .* is malformed"):
        Schedule(expression, "")


@pytest.mark.parametrize("zone", ["Mars/Olympus", "Europe", "../etc", "localtime", "+02:00", "\0"])
def test_an_unknown_zone_is_refused_by_name(zone):
    with pytest.raises(InvalidArgument, match=r"^timezone "):
        Schedule("* * * * *", zone)
