from datetime import UTC, datetime, time, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_knn.features.dates import DateStyle, is_date, read_date, read_dates
from accel_knn.features.options import DateOrder
from accel_knn.files.columnar import frame_table

from ..sample_files import read_dataset, saved

MOMENTS = st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31)).map(lambda each: each.replace(microsecond=0))


def days(moment):
    return moment.replace(tzinfo=UTC).timestamp() / 86_400


@given(MOMENTS)
def test_the_forms_that_people_write(moment):
    day = datetime(*moment.timetuple()[:3])
    for form in ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%y", "%d %B %Y", "%d-%b-%y", "%b %d, %Y", "%A, %B %d, %Y"):
        assert read_date(moment.strftime(form), DateOrder.DAY_FIRST) == days(day)
    for form in ("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.000", "%m/%d/%Y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT"):
        assert read_date(moment.strftime(form), DateOrder.MONTH_FIRST) == days(moment)
    assert read_date(f"{moment + timedelta(hours=-5, minutes=-30)}-05:30", DateOrder.DAY_FIRST) == days(moment)
    assert read_date(moment.strftime("%y/%m/%d"), DateOrder.YEAR_FIRST) == days(day)
    assert read_date(moment.strftime("%H:%M:%S"), DateOrder.DAY_FIRST) == (moment - day).seconds / 86_400


@given(st.lists(MOMENTS, min_size=1, max_size=3))
def test_arrow_s_short_way_gives_the_same_bits(moments):
    cells = list(map(str, moments))
    quick, slow = (read_dates(frame_table({"d": each}), "d", DateStyle()).values for each in (cells, [*cells, "?"]))
    assert quick.tolist() == slow[:-1].tolist() == list(map(days, moments))


@pytest.mark.parametrize("text", ["1.2.10", "10-14", "2024", "30/02/2024", "2011-13", "1:2", "may", "12 kg", "3.5", ""])
def test_what_is_no_date(text):
    assert not is_date(text)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_dates_and_times_are_quantities_in_every_format(suffix, tmp_path):
    moments = [datetime(2024, 1, 1) + timedelta(hours=37 * n) for n in range(40)]
    clocks = [time(n % 24, n) for n in range(40)]
    frame = pd.DataFrame({"signup": moments, "day": [each.date() for each in moments], "at": clocks, "y": [0, 1] * 20})
    frame.loc[3, "signup"] = None
    path = tmp_path / f"t.{suffix}"
    getattr(frame, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))(path, index=False)
    expected = np.array([[days(each), days(each) // 1, n % 24 / 24 + n / 1440] for n, each in enumerate(moments)])
    expected[3, 0] = np.nan
    np.testing.assert_allclose(read_dataset(path)[0].values, expected, rtol=1e-15)


def test_day_and_month_are_never_guessed(tmp_path):
    def read(*cells, **options):
        path = saved(pd.DataFrame({"day": cells, "y": [*"abc"]}), tmp_path / "t.csv")
        data, notes = read_dataset(path, **options)
        return np.diff(data.values[:, 0]).tolist(), notes

    with pytest.raises(ValueError, match=r"line 3: '02/01/2024' in 'day' may start.*--dates day-first"):
        read("01/01/2024", "02/01/2024", "03/01/2024")
    with pytest.raises(ValueError, match=r"'13/01/2024' and '01/13/2024' in 'day' put day and month in different"):
        read("13/01/2024", "01/13/2024", "03/01/2024")
    assert read("01/01/2024", "02/01/2024", "03/01/2024", dates=DateOrder.MONTH_FIRST)[0] == [31, 29]
    steps, notes = read("01/01/2024", "02/01/2024", "13/01/2024")
    assert steps == [1, 11] and "read day-first" in notes
