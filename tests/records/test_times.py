import math
from datetime import UTC, date, datetime

import pytest

from mahalo.records.times import seconds

MOMENT = datetime(2026, 2, 3, 16, 5, 6, 250_000, UTC).timestamp()


@pytest.mark.parametrize(
    "cell",
    [
        MOMENT,
        *(int(MOMENT * 1000) * scale for scale in (1, 1000, 10**6)),
        str(int(MOMENT * 1000)),
        str(MOMENT).replace(".", ","),
        "2026-02-03T16:05:06.25Z",
        "2026-02-03 16:05:06.250000000",
        "2026-02-03T21:35:06.25+05:30",
        " 2026-02-03 16:05:06,25 UTC",
        "2026/02/03 16:05:06.25",
        "03.02.2026 16:05:06,25",
        "Feb 3, 2026 4:05:06.25 PM",
        "Tue, 03 Feb 2026 17:05:06.25 +0100",
        datetime(2026, 2, 3, 16, 5, 6, 250_000),
    ],
)
def test_spellings_of_one_moment(cell):
    assert seconds([cell]).tolist() == [MOMENT]


@pytest.mark.parametrize(
    "cell",
    [None, "", "soon", "16:05", "Feb 3", "2026-02-30", "03/02/2026", "2026-02-03 16:05 CST", 1e30, math.inf, "9" * 99],
)
def test_what_is_no_time(cell):
    assert math.isnan(seconds([cell])[0])


def test_day_first_settles_slashes_and_leaves_year_first_alone():
    march, february = seconds([date(2026, 3, 2), date(2026, 2, 3)]).tolist()
    assert seconds(["02/03/2026", "2026/02/03"], day_first=True).tolist() == [march, february]
    assert seconds(["02/03/2026", "2026/02/03"], day_first=False).tolist() == [february, february]


def test_a_date_that_contradicts_day_first_is_not_read_the_other_way():
    assert math.isnan(seconds(["02/13/2026"], day_first=True)[0])
    assert math.isnan(seconds(["13/02/2026"], day_first=False)[0])
