from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yurt.model.job.cron import Cron


def ticks(expression, after, count=1, zone="UTC"):
    found, moment = [], datetime.fromisoformat(after)
    for _ in range(count):
        moment = Cron(expression).next_after(moment, ZoneInfo(zone))
        found.append(moment and moment.isoformat().removesuffix("+00:00"))
    return found


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("* * * * *", "2026-01-15T10:21:00"),
        ("*/15 * * * *", "2026-01-15T10:30:00"),
        ("5/20 * * * *", "2026-01-15T10:25:00"),
        ("0 9-17/4 * * *", "2026-01-15T13:00:00"),
        ("0 0 1 1 * 2030", "2030-01-01T00:00:00"),
        ("*/7 * * * * * *", "2026-01-15T10:20:35"),
        ("@daily", "2026-01-16T00:00:00"),
        ("@weekly", "2026-01-18T00:00:00"),
        ("0 0 * MAR mon", "2026-03-02T00:00:00"),
        ("0 0 * * 7", "2026-01-18T00:00:00"),
        ("0 0 ? * sat-sun", "2026-01-17T00:00:00"),
        ("0 0 20 * fri", "2026-01-16T00:00:00"),
        ("0 0 L 2 *", "2026-02-28T00:00:00"),
        ("0 0 LW * *", "2026-01-30T00:00:00"),
        ("0 0 1W 8 *", "2026-08-03T00:00:00"),
        ("0 0 * * 5L", "2026-01-30T00:00:00"),
        ("0 0 * * 2#3", "2026-01-20T00:00:00"),
        ("0 0 29 2 *", "2028-02-29T00:00:00"),
        ("0 0 30 2 *", None),
        ("0 0 1 1 * 2020", None),
    ],
)
def test_next_tick(expression, expected):
    assert ticks(expression, "2026-01-15T10:20:30Z") == [expected]


def test_a_time_that_daylight_saving_skips_is_skipped():
    assert ticks("30 2 * * *", "2026-03-07T12:00Z", zone="America/New_York") == ["2026-03-09T02:30:00-04:00"]


def test_a_time_that_daylight_saving_repeats_is_taken_twice():
    assert ticks("30 1 * * *", "2026-10-31T12:00Z", 3, "America/New_York") == [
        "2026-11-01T01:30:00-04:00",
        "2026-11-01T01:30:00-05:00",
        "2026-11-02T01:30:00-05:00",
    ]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("* * * *", "fields"),
        ("60 * * * *", "minute"),
        ("*/0 * * * *", "step"),
        ("0 5-1 * * *", "backwards"),
        ("0 0 * * 1#6", "week"),
    ],
)
def test_a_bad_expression_names_its_fault(expression, reason):
    with pytest.raises(ValueError, match=reason):
        Cron(expression)


@given(st.integers(0, 2 * 365 * 24 * 60), st.sampled_from(["Europe/London", "Australia/Lord_Howe", "Asia/Kolkata"]))
def test_every_quarter_hour_is_never_more_than_that_away(minutes, zone):
    after = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=minutes)
    assert 0 < Cron("*/15 * * * *").next_after(after, ZoneInfo(zone)).timestamp() - after.timestamp() <= 900


PIECES = ["*", "?", "0", "5", "31", "2099", "L", "W", "#", "-", "/", ",", "mon", "feb", "²"]
FIELDS = st.just("*") | st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(FIELDS, min_size=4, max_size=8).map(" ".join))
def test_any_text_is_refused_with_a_reason_or_ticks_forwards(expression):
    after = datetime(2026, 3, 8, tzinfo=UTC)
    try:
        cron = Cron(expression)
    except ValueError as error:
        assert str(error).startswith(("the ", "it needs"))
    else:
        tick = cron.next_after(after, ZoneInfo("America/New_York"))
        assert tick is None or tick > after
