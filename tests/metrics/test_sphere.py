"""Haversine distance where formulas usually fail."""

import math

import numpy as np
import pandas as pd
import pytest

import accel_knn as ak
from accel_knn.metrics import METRICS
from accel_knn.metrics.sphere import is_longitude_first

from ..helpers import assert_same

HAVERSINE = METRICS["haversine"]
METRE = 1 / 6_371_008.8  # as an angle on the Earth


def angle(first, second):
    return ak.pairwise_distances([first], [second], metric="haversine", backend="numpy")[0, 0]


def test_places_become_points_on_the_unit_sphere():
    random = np.random.default_rng(0)
    latitudes, longitudes = random.uniform(-1, 1, (2, 10_000)) * [[np.pi / 2], [4 * np.pi]]
    expected = np.cos(latitudes) * np.cos(longitudes), np.cos(latitudes) * np.sin(longitudes), np.sin(latitudes)
    assert np.abs(HAVERSINE.operand(np.c_[latitudes, longitudes]) - np.transpose(expected)).max() < 5e-16


def test_the_arc_is_right_never_below_the_chord_and_never_falls_as_the_chord_grows():
    starts = np.r_[0, np.logspace(-300, 0, 300), np.linspace(1, 4, 300)]
    totals = np.sort((starts.view(np.int64)[:, None] + np.arange(100)).view(np.float64), axis=None)
    arcs = HAVERSINE.distance(totals)
    assert (np.diff(arcs) >= 0).all()
    assert (np.sqrt(totals) <= HAVERSINE.norm(arcs) * (1 + 2.0**-40) + 2.0**-530).all()
    exact = 2 * np.arctan2(np.sqrt(totals), np.sqrt(np.maximum(4 - totals, 0)))
    np.testing.assert_allclose(arcs, exact, rtol=2e-15, atol=1e-150)


@pytest.mark.parametrize("latitude", np.radians([0, 48.8566, -89.9999]))
@pytest.mark.parametrize("longitude", np.radians([2.3522, 180, -180, 359.9]))
def test_places_a_metre_apart(latitude, longitude):
    north = latitude + METRE
    east = longitude + METRE / math.cos(latitude)
    assert angle((latitude, longitude), (north, longitude)) == pytest.approx(north - latitude, rel=0, abs=1e-15)
    along_the_parallel = 2 * math.asin(math.cos(latitude) * math.sin((east - longitude) / 2))
    assert angle((latitude, longitude), (latitude, east)) == pytest.approx(along_the_parallel, rel=0, abs=1e-15)
    assert angle((latitude, longitude), (latitude, longitude)) == 0


def test_the_poles_the_date_line_and_the_antipode():
    pole = math.pi / 2
    assert angle((pole, 0.3), (pole, -2)) < 1e-15
    assert angle((pole - METRE, 0), (pole - METRE, math.pi)) == pytest.approx(2 * METRE, rel=1e-8)
    assert angle((0, math.pi - METRE), (0, METRE - math.pi)) == pytest.approx(2 * METRE, rel=1e-8)
    assert angle((pole, 0), (-pole, 0)) == pytest.approx(math.pi, abs=1e-15)
    assert angle((0.4, 1), (-0.4, 1 - math.pi)) == pytest.approx(math.pi, abs=1e-7)


def test_the_tree_finds_neighbours_across_the_pole_and_the_date_line():
    random = np.random.default_rng(0)
    arctic = np.c_[np.pi / 2 - random.uniform(0, 50 * METRE, 1000), random.uniform(-np.pi, np.pi, 1000)]
    pacific = random.uniform(0, [3000 * METRE, METRE], (1000, 2))
    pacific[:, 1] = (np.pi - pacific[:, 1]) * random.choice([-1, 1], 1000)
    places = np.r_[arctic, pacific]
    index = ak.Index(places, metric="haversine", backend="numba")
    found = index.search(None, 5)
    assert_same(found, ak.search(places, None, 5, metric="haversine", backend="numpy"))
    assert np.mean(np.sign(places[found.indices[1000:], 1]) != np.sign(pacific[:, 1:])) > 0.3
    assert list(index.explain(None, 5).methods) == ["tree"]
    by_reference = ak.Index(places, metric="haversine", backend="numpy").pairs(METRE)
    assert_same(index.pairs(METRE), by_reference)


@pytest.mark.parametrize("place", [(48.86, 2.35), (0.35, 32.58), (-1.58, 0)])
def test_degrees_are_refused(place):
    with pytest.raises(ValueError, match=r"Row 1 of data .* np\.radians"):
        ak.Index([(0, 0), place], metric="haversine")
    with pytest.raises(ValueError, match=r"Row 0 of queries .* np\.radians"):
        ak.Index([(0.0, 0.0)], metric="haversine", backend="numba").search(np.array(place), 1)


def test_a_pole_in_float32_is_accepted_and_a_third_column_is_not():
    assert angle(np.radians(np.float32([90, 0])), (np.pi / 2, 1)) < METRE
    with pytest.raises(ValueError, match="needs 2 columns"):
        ak.Index(np.zeros((3, 3)), metric="haversine")


def test_no_angle_exceeds_pi_so_that_radius_holds_every_pair(backend):
    places = np.random.default_rng(0).uniform(-1, 1, (60, 2)) * [np.pi / 2, np.pi]
    antipodes = places * [-1, 1] + [0, np.pi]
    found = ak.Index(places, metric="haversine", backend=backend).radius_search(antipodes, np.pi)
    assert len(found.indices) == 60 * 60 and found.distances.max() == np.pi
    assert_same(found, ak.Index(places, metric="haversine", backend="numpy").radius_search(antipodes, np.inf))
    assert ak.pairwise_distances(places, antipodes, metric="haversine", backend=backend).max() == np.pi


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("lng", "lat"), True),
        (("Longitude (rad)", "y"), True),
        (("x", "pickup_lat"), True),
        (("LonDD", "LatDD"), True),
        (("GPSLongitude", "GPSLatitude"), True),
        (("XLONG", "XLAT"), True),
        (("startlng", "startlat"), True),
        (("longitud", "latitud"), True),
        (("XLAT", "XLONG"), False),
        (("LAT", "LONG"), False),
        (("long_axis_lat", "long_axis_lon"), False),
        (("london", "plate"), False),
        (("lon", "lat", "height"), False),
    ],
)
def test_names_tell_the_longitude_from_the_latitude(names, expected):
    assert is_longitude_first(names) is expected


def test_a_frame_that_names_the_longitude_first_is_believed():
    # At 60° north a degree to the east is half as far as one to the north.
    frame = pd.DataFrame(np.radians([[10, 60], [13, 60], [10, 62]]), columns=["lng", "lat"])
    plain, keywords = frame.to_numpy()[:, ::-1], {"metric": "haversine", "backend": "numpy"}
    expected = ak.search(plain, plain, 3, **keywords)
    assert expected.indices[0].tolist() == [0, 1, 2]
    for data, queries in [(frame, frame), (frame, plain), (plain, frame), (frame[["lat", "lng"]], frame)]:
        assert_same(ak.search(data, queries, 3, **keywords), expected)
        assert_same(ak.Index(data, **keywords).search(queries, 3), expected)
        assert_same(np.sort(ak.pairwise_distances(queries, data, **keywords)), expected.distances)
    assert_same(ak.NearestNeighbors(**keywords).fit(frame).kneighbors(frame, 3), expected)
