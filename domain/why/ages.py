"""Statistics of how long tasks have waited."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

BUCKETS = {"1m": 60, "10m": 600, "1h": 3600, "6h": 6 * 3600, "1d": 86400, "older": float("inf")}
"""Each holds the ages up to its bound, and above the one before."""

_NAMES, _BOUNDS = list(BUCKETS), list(BUCKETS.values())


class Ages(NamedTuple):
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    oldest: float
    p50: float
    p95: float
    buckets: dict[str, int]


def summarise(tallies: Iterable[tuple[float, int]]) -> Ages:
    """From pairs of an age and the number of tasks that have it. Percentiles are by nearest rank."""
    ordered = sorted(tallies) or [(0.0, 0)]
    ranks = list(accumulate(number for _, number in ordered))
    buckets = dict.fromkeys(BUCKETS, 0)
    for age, number in ordered:
        buckets[_NAMES[bisect_left(_BOUNDS, age)]] += number

    def percentile(percent: int) -> float:
        return round(ordered[bisect_left(ranks, -(-ranks[-1] * percent // 100))][0], 3)

    return Ages(ranks[-1], percentile(100), percentile(50), percentile(95), buckets)
