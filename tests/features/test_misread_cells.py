"""Columns that could be taken for something else, from the training file to the values of new rows."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import accel_knn as ak
from accel_knn.features.columns import Feature
from accel_knn.features.roles import Role
from accel_knn.features.schema import Schema
from accel_knn.files.columnar import frame_table
from accel_knn.files.notes import Notes

from ..sample_files import PLAIN, printed, read_dataset, saved


@pytest.fixture
def read(tmp_path):
    return lambda content, name="t.csv", **options: read_dataset(saved(content, tmp_path / name), **options)


@pytest.fixture
def column(read):
    """Fits on these cells, and gives their values, a function for the values of new cells, and the notes."""

    def fit(*cells):
        rows = len(cells)
        data, notes = read(pd.DataFrame({"x": cells, "other": np.arange(rows) % 2 / 2, "y": np.arange(rows) % 2}))
        assert data.schema.features[0].name == "x"
        return data.values[:, 0], lambda *new: values(data.schema, x=new, other=[0] * len(new))[:, 0], notes

    return fit


def values(schema, **columns):
    return schema.values(schema.named(frame_table({name: pa.array(c) for name, c in columns.items()})), Notes())


def years(days):
    return [date.fromordinal(date(1970, 1, 1).toordinal() + int(day)).year for day in days]


def test_an_exact_name_wins(read):
    text = "p,P,y\n1.5,10.5,a\n2.5,30.5,b\n3.5,20.5,a\n"
    schema = read(text)[0].schema
    assert values(schema, P=[7], p=[9]).tolist() == [[9, 7]]
    with pytest.raises(ValueError, match="lacks the column 'p'"):
        values(schema, P=[7])
    assert read(text, target="P")[0].labels.tolist() == [10.5, 30.5, 20.5]
    assert read(text, target="Y")[0].target.name == "y"
    with pytest.raises(ValueError, match="'AB' could be any of 'ab', 'Ab'"):
        read("ab,Ab,y\n1,2,a\n3,4,b\n", target="AB")


def test_the_features_of_older_models_are_read_as_they_were():
    kinds = {"t": Role.NUMBERS, "T (2)": Role.NUMBERS, "born": Role.DATES, "lap": Role.DATES}
    features = [*(Feature(*kind) for kind in kinds.items()), Feature("v", Role.VECTORS, width=4)]
    old = Schema([*kinds, "v", "y"], "y", features, {})
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4.0).reshape(1, 2, 2).transpose(0, 2, 1))
    table = frame_table({"t": [1], "T": [2], "born": ["14/03/48"], "lap": ["36:00"], "v": tensors})
    table = replace(table, declared_dates={"lap": "%M:%S"})
    assert old.values(old.named(table), Notes()).tolist() == [[1, 2, 28_562, 1.5, 0, 1, 2, 3]]
    bands = Schema(["v", "y"], "y", [Feature("v", Role.VECTORS, width=2)], {})
    assert values(bands, v=["(0.5, 1.5]"]).tolist() == [[0.5, 1.5]]


def test_a_stopwatch_leaves_out_the_hour(column):
    trained, new, notes = column("38:20", "57:45", "1:03:00", "1:20:30")
    np.testing.assert_allclose(trained * 86_400, [2_300, 3_465, 3_780, 4_830])
    np.testing.assert_allclose(new("19:30", "1:00:05") * 86_400, [1_170, 3_605])
    assert "minutes and seconds" in notes
    np.testing.assert_allclose(column("4:10", "12:00", "1:10:00")[0] * 86_400, [250, 720, 4_200])
    np.testing.assert_allclose(column("1:23.4", "0:59.9", "1:30")[0] * 86_400, [83.4, 59.9, 90])


def test_a_clock_leaves_out_the_seconds(column):
    np.testing.assert_allclose(column("08:30", "09:00:36", "17:45", "16:00:36")[0] * 24, [8.5, 9.01, 17.75, 16.01])
    np.testing.assert_allclose(column("08:30", "17:45", "12:00")[1]("09:00:36") * 24, [9.01])


@pytest.mark.parametrize(("cells", "cell"), [(["41:10", "59:50"], "1:02:10"), (["0:41:10", "1:02:10"], "59:50")])
def test_a_duration_in_another_form_than_in_training_stops(cells, cell, column):
    with pytest.raises(ValueError, match=f"row 1: '{cell}' in 'x' is not written as the training"):
        column(*cells)[1](cells[0], cell)


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        ([1951, 1959, 1966, 1974, 1990], 1969),
        ([1941, 1955, 1963], 1970),
        ([1998, 2004, 2024], 2031),
        ([2023, 2024], 1999),
    ],
)
@pytest.mark.parametrize("form", ["%d/%m/%y", "%d-%b-%y", "%Y-%m-%d", "%d.%m.%Y"])
def test_two_digit_years_stay_with_their_column(trained, new, form, column):
    days, read_new, _ = column(*(date(year, 3, 14).strftime(form) for year in trained))
    assert years(days) == trained
    assert years(read_new(f"20/06/{new % 100:02}", f"20/06/{trained[0] % 100:02}")) == [new, trained[0]]


def test_years_all_round_the_century_stop(column):
    with pytest.raises(ValueError, match="do not show their century"):
        column(*(f"14/03/{year:02}" for year in range(100)))


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["900 cc", "1600cc", "2,400 CC", "?"], [900, 1600, 2400, np.nan]),
        (["₹2,699", "₹499", "₹1,23,456"], [2699, 499, 123456]),
        (["R$ 34,50", "R$ 1.234", "-R$ 5,00"], [34.5, 1234, -5]),
        (["12,5 zł", "7 zł", "0"], [12.5, 7, 0]),
        (["USD 5", "USD 7.25"], [5, 7.25]),
        (["1 year", "12 years"], [1, 12]),
        (["-3.5 °C", "21°C"], [-3.5, 21]),
        (["54 m2", "120 m2"], [54, 120]),
        (["18.9 km/l", "23.4 km/l"], [18.9, 23.4]),
    ],
)
def test_one_unit_throughout_makes_numbers(cells, numbers, column):
    trained, new, notes = column(*cells)
    np.testing.assert_array_equal([trained, [*(new(cell)[0] for cell in cells)]], [numbers, numbers])
    assert "'x' is read as numbers in" in notes
    assert [*new("35"), *new(35)] == [35, 35]
    with pytest.raises(ValueError, match=r"holds '3\.5 l', where the training file's numbers are in"):
        new("3.5 l")


@pytest.mark.parametrize("cells", [["5 kg", "500 g"], ["800", "1.2k", "3k"], ["A1", "A2"], ["Room 1", "Room 2"]])
def test_what_has_no_one_unit_stays_categories(cells, read):
    data, _ = read(pd.DataFrame({"x": cells * 4, "y": [0, 1] * 2 * len(cells)}))
    assert data.schema.features[0].role == Role.CATEGORIES


def test_units_and_centuries_are_saved_with_the_model(tmp_path):
    frame = pd.DataFrame(
        {"size": [f"{50 + 9 * n} m²" for n in range(30)], "built": [f"14/03/{50 + n}" for n in range(30)]}
    )
    frame["price"] = [f"₹{1_000 * n + 500:,}" for n in range(30)]
    printed("fit", saved(frame, tmp_path / "t.csv"), "-k", 1, *PLAIN, "--backend", "numpy", "-o", tmp_path / "model")
    model = ak.Model.load(tmp_path / "model", backend="numpy")
    assert model.predict({"size": ["69 m²"], "built": ["20/06/52"]}).tolist() == [2_500]


def test_a_marker_among_dates_is_a_gap(column):
    days, _, notes = column(*("open" if row % 4 == 0 else f"{1990 + row}-05-17" for row in range(40)))
    assert np.isnan(days).tolist() == [True, False, False, False] * 10
    assert "no date, read as missing: 10" in notes


@pytest.mark.parametrize("second", [",Response,Response,Response", "Your number,Where?,How?,Would you again?"])
def test_a_second_header_among_categories_stops(second, read):
    rows = "".join(
        f"{70 + 3 * n},{'NS'[n % 2]},{['bus', 'car', 'foot'][n % 3]},{'yn'[n % 4 // 2]}\n" for n in range(24)
    )
    with pytest.raises(ValueError, match="line 2 looks like a second header"):
        read(f"id,Q1,Q2,Q3\n{second}\n{rows}")
    assert len(read(f"id,Q1,Q2,Q3\n1,W,ship,y\n{rows}")[0]) == 25


def test_a_last_row_is_left_out_only_if_it_holds_the_totals(read):
    rows = "word,a,b,y\nant,1.5,2,p\nbee,2.5,4,q\ncow,6,9,p\n"
    assert [len(read(rows + last)[0]) for last in ("mean,3.3,5,q", "Total,10,15,q", "mean,8,9,q")] == [3, 3, 4]


@pytest.mark.parametrize(
    ("declared", "written"),
    [
        ("dd/MM/yyyy", "%d/%m/%Y"),
        ("'MM/dd/yy HH:mm'", "%m/%d/%y %H:%M"),
        ("yyyyMMdd", "%Y%m%d"),
        ("\"yyyy-dd-MM'T'HH\"", "%Y-%d-%mT%H"),
    ],
)
def test_arff_s_format_of_dates_is_believed(declared, written, read):
    days = [date(2020, month, 1) for month in (1, 2, 3)]
    rows = "".join(f"'{day:{written}}',{'pqp'[place]}\n" for place, day in enumerate(days))
    data, _ = read(f"@attribute t date {declared}\n@attribute y {{p,q}}\n@data\n{rows}?,q\n", "t.arff")
    np.testing.assert_array_equal(data.values[:, 0], [18_262, 18_293, 18_322, np.nan])


@pytest.mark.parametrize("rows", ["1,p\n2,q,{2}\n", "1,p\n2,q, {0.5} % heavy\n", "{0 1}\n{0 2, 1 q}, {2}\n"])
def test_arff_s_weights_are_named(rows, read):
    with pytest.raises(ValueError, match="line 5 ends in a weight"):
        read("@attribute a real\n@attribute y {p,q}\n@data\n" + rows, "t.arff")


@pytest.mark.parametrize("line", ['"{}\t{}\t{}"', '"{},""{}"",{}"', '"{};{};{}";;'])
def test_lines_that_are_wrapped_in_quotes_are_named(line, read):
    with pytest.raises(ValueError, match=r"Each line of .* is wrapped in quotes"):
        read("\n".join(line.format(*row) for row in [("a", "b", "y"), (0.5, 1, "p"), (1.5, 2, "q")]))


def test_a_stopwatch_leaves_out_the_minute_too(column):
    trained, new, _ = column("58.25", "59.9", "1:01.3", "1:05.0", "1:20.4")
    np.testing.assert_allclose(trained * 86_400, [58.25, 59.9, 61.3, 65, 80.4])
    np.testing.assert_allclose(new("9.5", "61:00.5") * 86_400, [9.5, 3_660.5])


def test_currencies_are_never_mixed(column, read):
    trained, new, _ = column("$10", "$3,000", "-$2.50")
    assert [*trained, *new("$190", "7", "($4)")] == [10, 3_000, -2.5, 190, 7, -4]
    with pytest.raises(ValueError, match="holds '¥3000', where the training file's numbers are in"):
        new("¥3000")
    for target in "xy":
        with pytest.raises(ValueError, match=r"line 4: 'x' holds '€7', in another currency than '\$10'"):
            read("x,y\n$10,1.5\n$25.5,2.5\n€7,4.5\n", target=target)


def test_a_mean_may_follow_the_totals(read):
    rows = "word,a,b,y\nant,1.5,2,p\nbee,2.5,4,q\ncow,5,9,p\n"
    assert len(read(rows + "Total,9,15,q\nAverage,3,5,q")[0]) == 3
    assert len(read(rows + "mean,7,1,q\nTotal,16,16,q")[0]) == 4


def test_a_second_header_above_the_target_alone_stops(read):
    rows = "".join(f"{n}.5,{n % 7},{'yn'[n % 2]}\n" for n in range(24))
    with pytest.raises(ValueError, match="line 2 looks like a second header"):
        read(f"a,b,y\n,,Response\n{rows}")
    assert len(read(f"a,b,y\n1,,maybe\n{rows}")[0]) == 25


@pytest.mark.parametrize(
    ("declared", "written", "new"),
    [("'MM-dd-yyyy HH:mm'", "%m-%d-%Y %H:%M", "03-02-2020"), ("yyyyMMdd", "%Y%m%d", "2020-03-02")],
)
def test_a_declared_format_of_dates_serves_new_files_too(declared, written, new, read):
    rows = "".join(f"'{date(2020, month, 1):{written}}',{month}.5\n" for month in (1, 2, 3))
    schema = read(f"@attribute t date {declared}\n@attribute y real\n@data\n{rows}", "t.arff")[0].schema
    assert values(schema, t=[f"{date(2020, 3, 2):{written}}", new]).tolist() == [[18_323], [18_323]]


def test_durations_may_be_stored_in_any_unit(tmp_path):
    def waits(unit):
        seconds = pa.array([70, 400, 3_000, 9_000], pa.duration("s")).cast(pa.duration(unit))
        return pa.table({"wait": seconds, "y": [0.5, 1.5, 2.5, 3.5]})

    ak.Model.fit(waits("us"), target="y", k=1, backend="numpy").save(tmp_path / "model")
    model = ak.Model.load(tmp_path / "model", backend="numpy")
    for unit in ("s", "us", "ns"):
        assert model.predict(waits(unit)).tolist() == [0.5, 1.5, 2.5, 3.5]
    for unit in ("us", "ns"):
        pq.write_table(waits(unit), tmp_path / f"{unit}.parquet")
    with pytest.raises(ValueError, match=r"stores 'wait' as durations in ns, and \S* as durations in us"):
        read_dataset([tmp_path / "us.parquet", tmp_path / "ns.parquet"])


def test_a_bare_number_is_not_taken_for_a_hundred_times_its_percentage(column):
    trained, new, _ = column("12%", "7.5%", "150%", "0")
    assert [*trained, *new("20%", "0.2", "1", "300%")] == [0.12, 0.075, 1.5, 0, 0.2, 0.2, 1, 3]
    for cells in ("12",), ("5%", "12"):
        with pytest.raises(ValueError, match="holds '12', where the training file has percentages"):
            new(*cells)
    _, new, _ = column("12%", "1.5", "2.25")  # These are shares, of which one was formatted.
    assert new("12").tolist() == [12]
