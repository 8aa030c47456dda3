"""Which screens a scan tries, from the bounds that the metric declares. With none, it gets the float64 screen alone."""

from ....metrics import Bound
from ....runtime.job import Job
from ... import quantisation
from ...protocol import CODES_MIN_QUERIES
from ..kernels.space import Space
from .base import Screen
from .float_products import Float32ProductScreen
from .floats import Float32Screen, Float64Screen, NoScreen, WordScreen
from .int8 import Int8Screen
from .overlap import CountedOverlapScreen, ListedOverlapScreen, NibbleOverlapScreen
from .partial import PartialScreen
from .popcount import NibbleScreen, PopcountScreen, ShortNibbleScreen
from .uint8 import Uint8Screen

# At 3 to 8 columns, codes and float32 differences are within 15% of each other (Zen 3).
CODES_MIN_COLUMNS = 5


def first_screen_cost(space: Space, expected_queries: float) -> float:
    """About the `cost` of the screen that a scan would start with, without encoding any row."""
    bounds, isa = space.metric.bounds, space.isa
    has_codes = (bounds & (Bound.L2 | Bound.PRODUCT) and isa.int8_dot) or (Bound.L1 in bounds and isa.byte_differences)
    if has_codes and space.rows.columns >= CODES_MIN_COLUMNS and expected_queries >= CODES_MIN_QUERIES:
        return Int8Screen.cost
    return Float32Screen.cost


def screens_for(space: Space, expected_queries: float, job: Job) -> list[Screen]:
    """The screens to try, cheapest first. The last is never given up."""
    columns = space.rows.columns
    bounds = space.metric.bounds
    isa = space.isa
    if columns > quantisation.MAX_COLUMNS:
        return [NoScreen(space)]
    if Bound.BIT_COUNT in bounds:
        if not isa.byte_lookup or columns > NibbleScreen.MAX_WORDS:
            return [PopcountScreen(space)]
        return [ShortNibbleScreen(space) if columns <= ShortNibbleScreen.MAX_WORDS else NibbleScreen(space)]
    if Bound.OVERLAP in bounds:
        return [_overlap_screen(space, expected_queries, job), WordScreen(space)]
    if space.metric.compares_bits:
        return [WordScreen(space)]
    screens: list[Screen] = []
    codes_pay = columns >= CODES_MIN_COLUMNS and expected_queries >= CODES_MIN_QUERIES
    if Bound.L2 in bounds and isa.int8_dot and codes_pay:
        screens.append(Int8Screen(space, job))
    if Bound.L1 in bounds and isa.byte_differences and codes_pay:
        screens.append(Uint8Screen(space, job))
    if Bound.NORM in bounds:
        screens.append(Float32Screen(space))
    if Bound.PRODUCT in bounds:
        screens.append(Float32ProductScreen(space))
    if Bound.PARTIAL_L2 in bounds:
        screens.append(PartialScreen(space))
    return [*screens, Float64Screen(space)]


def _overlap_screen(space: Space, expected_queries: float, job: Job) -> Screen:
    if expected_queries >= CODES_MIN_QUERIES and (room := ListedOverlapScreen.room_for(space.rows)):
        return ListedOverlapScreen(space, room, job)
    by_lookup = space.isa.byte_lookup and space.rows.columns <= NibbleScreen.MAX_WORDS
    return NibbleOverlapScreen(space, job) if by_lookup else CountedOverlapScreen(space, job)
