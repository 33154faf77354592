from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from onward.importer.sources.source import SourceError
from onward.importer.times import TimeReader

SHANGHAI = ZoneInfo("Asia/Shanghai")


@pytest.mark.parametrize(
    "cell",
    [
        *("2026-08-05 21:30:00", "2026-08-05T13:30:00Z", "2026-08-05 13:30:00+00", "2026-08-05 13:30:00 UTC"),
        *("2026/8/5 21:30", "2026年8月5日 下午9:30", "05.08.2026 21:30", "5 Aug 2026 9:30 PM", "20260805213000"),
        *("Wed, 05 Aug 2026 13:30:00 GMT", "Wed Aug 05 2026 21:30:00 GMT+0800 (China Standard Time)"),
        *("2026-08-05 21:30:00 +0800 CST", 1785936600, "1785936600000", 46239.895833333),
    ],
)
def test_spellings_of_one_instant(cell):
    assert TimeReader("at", SHANGHAI, None).read(cell) == datetime.fromisoformat("2026-08-05T13:30Z")


@pytest.mark.parametrize("cell", ["soon", "7", "May", "12:30", "2026-02-30", "2026-08-05 09:00 CST", True, "1.2.3"])
def test_what_is_no_time(cell):
    with pytest.raises(ValueError, match="is not a time"):
        TimeReader("at", None, None).read(cell)


@pytest.mark.parametrize(("seen", "day_first", "month"), [("25/1/2026", None, 2), ("1/25/26", None, 1), ("", True, 2)])
def test_the_column_or_the_user_settles_day_and_month(seen, day_first, month):
    reader = TimeReader("at", None, day_first)
    reader.observe(seen)
    at = reader.read("01/02/2026 09:00")
    assert (at.month, at.tzinfo) == (month, None)


@pytest.mark.parametrize("seen", [[], ["25/1/2026", "1/25/2026"]])
def test_day_and_month_are_never_guessed(seen):
    reader = TimeReader("created", None, None)
    for cell in seen:
        reader.observe(cell)
    with pytest.raises(SourceError, match=r"created, '01/02/2026'.*--day-first or --month-first"):
        reader.read("01/02/2026")
