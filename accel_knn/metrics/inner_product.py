"""Search for the largest inner product."""

from .base import MIN_DIFFERENCE, Bound, Metric, Numbers, Overlap, Pairs


class InnerProduct(Metric):
    """Minus the inner product, so that smaller is nearer as it is for every other metric.

    It is no distance: a row need not be nearest to itself, and none of the bounds for norms holds.
    """

    bounds = Bound.PRODUCT
    overlap = Overlap.INNER_PRODUCT
    smallest_difference = MIN_DIFFERENCE
    can_be_negative = True
    column_work = 1

    def total(self, pairs: Pairs) -> Numbers:
        return 0 - pairs.sum(lambda q, x: q * x)  # Negating would turn a product of 0 into -0.
