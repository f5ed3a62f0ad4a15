"""The records and arrays that the survey, the pass and the methods hand to one another.

Notation: a *series* is one entry of the dimensions that are fitted separately, and a *fit* is one
group of a series. An increment d starts at state x and lasts Δ, in units of the usual step. The
*pilot* is a rough fit, r = d − (its mean) is the residual, and z = r / (its standard deviation).
"""

import numpy as np

#: What the survey decides for a series.
PLAN = np.dtype(
    [
        ("status", "i8"),
        ("sampled", "i8"),  # values in the sample
        # The clock, in ticks: the usual step, the longest that is no gap, and the longest
        # that counts as exactly one usual step.
        ("usual", "f8"),
        ("limit", "f8"),
        ("flat", "f8"),
        ("classes", "i8"),  # classes of step length: 1 or CLASSES
        ("trading", "i8"),
        ("open_share", "f8"),  # of a market's year; NaN for other series
        ("dt", "f8"),  # the usual step, in the time unit
        # The sample's range, or the whole range if the method asked for it, as for the next three.
        ("low", "f8"),
        ("high", "f8"),
        ("count", "f8"),
        ("mean", "f8"),
        ("std", "f8"),
        ("sentinel", "f8"),
        ("wall", "f8"),  # a value at which paths stop for good, or NaN
        ("wraps", "i8"),  # whether the values plainly leap from one end of their range to the other
        ("longest", "f8"),  # the largest move
        # Power sums cover [start, start + width].
        ("start", "f8"),
        ("width", "f8"),
    ]
)

#: Steps are classed by powers of two, and the usual step is in class USUAL_CLASS.
CLASSES = 12
USUAL_CLASS = 4

#: Counts for each fit. The first two are those of the series, and stand in its first group.
#: CLEAR counts the increments that no diffusion explains, and STUCK those that stay at a wall.
VALUES, PATHS, GAPS, SPIKES, STUCK, CLEAR, CLEAR_Z2, CLEAR_HUGE = range(8)
COUNTS = 8

#: Increments are ordinary, large (|z| above the pilot's cut) or huge. Each tier has its own sums.
CORE, LARGE, HUGE = range(3)
TIERS = 3
#: The size of a huge increment. Student's t with 5 degrees reaches it once in 50,000 draws.
HUGE_Z = 12.0
#: Large increments are counted in ZONES parts of the state axis, and by their size |z| / cut, in
#: SIZES bins per sign whose edges grow by SIZE_RATIO.
ZONES, SIZES, SIZE_RATIO = 6, 20, 1.2

#: Lags of the residuals' autocovariance. Noise of five times a step's deviation needs this many.
LAGS = 12
#: Sums of z for each fit and variable: 1, z, z², z³, z⁴ over the core, z² and z⁴ over the large
#: increments, then over pairs one step apart 1 / (sd sd') and (z z')², then Σ (z z')² over
#: the first CLUSTER lags and their pairs, and for each lag the pairs and Σ z z'.
Z0, Z1, Z2, Z3, Z4, TAIL2, TAIL4, PAIR_WEIGHT, PAIR_SQUARE, CLUSTERED, CLUSTER_PAIRS = range(11)
CLUSTER = 4
PAIRS = 11
PRODUCTS = PAIRS + LAGS + 1
Z_SUMS = PRODUCTS + LAGS + 1

#: Series of which the papers' methods sum powers: 1, Δ, d, d², U = d²/Δ, U², and the change in U
#: and in d that comes from doubling the step.
ONES, TIME, MOVE, MOVE2, SQUARE, SQUARE2, SQUARE_BIAS, MOVE_BIAS = range(8)
LANES = 8

#: An increment is judged against this many neighbours on each side.
NEIGHBOURS = 12
