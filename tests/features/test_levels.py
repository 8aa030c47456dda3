import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_knn.features.levels import UNSEEN, Levels
from accel_knn.features.options import ColumnOptions, LetterCase
from accel_knn.files.columnar import frame_table
from accel_knn.files.notes import Notes


def learnt(cells, **options):
    return Levels.learn(frame_table({"c": cells}), "c", ColumnOptions(**options), Notes())


def codes(levels, cells):
    return levels.codes(frame_table({"c": cells}), "c")


@pytest.mark.parametrize(
    "spellings",
    [
        ["Café", " cafe\N{COMBINING ACUTE ACCENT}\t", "CAFÉ."],
        ["John's", "John\N{RIGHT SINGLE QUOTATION MARK}s\N{ZERO WIDTH SPACE}"],
        ["No", "NO", "no"],
        ["Type A", "type a", "TYPE A"],
        ["McDonald", "MCDONALD"],
        [">50K", ">50K."],
        ["A1", "\N{FULLWIDTH LATIN CAPITAL LETTER A}1"],
        ["1000", "1000.0", "1e3", "1,000", "+1000"],
        ["2024-01-02", "2024-01-02 00:00:00.000000"],
    ],
    ids=ascii,
)
def test_spellings_of_one_thing(spellings):
    assert learnt(spellings).names == spellings[:1]
    assert codes(learnt(spellings[:1]), spellings).tolist() == [0] * len(spellings)


@pytest.mark.parametrize(
    "pair",
    [("mW", "MW"), ("Co", "CO"), ("mWh", "MWh"), ("Aaa", "AAA"), ("aabb", "AABB"), ("gene Aa", "gene AA"), ("a", "A")],
    ids=str,
)
def test_letter_case_in_a_code_is_never_guessed(pair):
    with pytest.raises(ValueError, match="differ only in letter case"):
        learnt([*pair])
    assert (len(learnt([*pair], case=LetterCase.KEEP)), len(learnt([*pair], case=LetterCase.IGNORE))) == (2, 1)
    assert codes(learnt([pair[0]]), [*pair]).tolist() == [0, UNSEEN]


def test_the_initials_of_two_answers_fold():
    assert learnt(["Y", "N", "y", "n", "Y", "N"]).names == ["N", "Y"]
    assert codes(learnt(["M", "F"]), ["f", "m"]).tolist() == [0, 1]


@pytest.mark.parametrize("cells", [["7", "007"], ["3.1", "3.10"], ["1", "1.0", "v2"], ["1" * 40, "1" * 39 + "2"]])
def test_numbers_whose_spelling_matters(cells):
    assert len(learnt(cells)) == len(cells)


def test_a_fraction_in_another_file_may_have_more_zeros():
    assert codes(learnt(["0.5", "2"]), ["0.50", "2.0", "0.55"]).tolist() == [0, 1, UNSEEN]


def test_missing_marks():
    marks = ["", " ? ", "NA", "n/a", "<NA>", r"\N", "#DIV/0!", None]
    levels = learnt([*marks, "none", "Ex"])
    assert levels.names == ["Ex", "none"] and np.isnan(codes(levels, marks)).all()


@given(
    st.lists(st.text("aAbBn1.0- ", max_size=4), min_size=1, max_size=8),
    st.sampled_from(LetterCase),
)
def test_every_training_cell_has_a_level_or_is_missing_and_every_level_is_used(cells, case):
    levels = learnt(cells, case=case)
    found = codes(levels, cells)
    assert set(found[~np.isnan(found)]) == set(range(len(levels)))
    assert codes(levels, levels.names or [""]).tolist()[: len(levels)] == list(range(len(levels)))
