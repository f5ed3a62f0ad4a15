"""The records and arrays that the survey, the pass and the methods hand to one another.

Notation: a *series* is one entry of the dimensions that are fitted separately, and a *cell* is a
narrow bin of the state axis. An increment d starts at state x and lasts Δ, in units of the usual
step. r = d − (rough mean) is its residual, and z = r / (rough standard deviation).
"""

import numpy as np

#: netCDF's default fill value for floats.
FILL = 9.969209968386869e36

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
        ("dt", "f8"),  # the usual step, in the time unit
        # The cell of x is offset + gain * octaves((x - centre) * inverse).
        ("centre", "f8"),
        ("inverse", "f8"),
        ("gain", "f8"),
        ("offset", "f8"),
        ("cells", "i8"),
        # How the mean and the variance of an increment depend on its length.
        ("decay", "f8"),
        ("nugget", "f8"),
        # The sample's range, or the whole range if the method asked for it, as for the next three.
        ("low", "f8"),
        ("high", "f8"),
        ("count", "f8"),
        ("mean", "f8"),
        ("std", "f8"),
        ("sentinel", "f8"),
        # Power sums cover [start, start + width].
        ("start", "f8"),
        ("width", "f8"),
    ]
)

#: What the survey's residuals say about one group of a series.
SCREEN = np.dtype(
    [
        ("n", "f8"),
        ("nodes", "i8"),  # of the rough fit
        ("slope", "f8"),  # of the rough mean, as a straight line
        ("local_slope", "f8"),  # its derivative, averaged over the data
        ("pull", "f8"),  # the variance of the rough mean, over that of the residuals
        ("lag1", "f8"),
        ("lag1_se", "f8"),
        ("later", "f8"),  # sum of the autocorrelations at lags 2 to LAGS
        ("later_q", "f8"),  # their portmanteau statistic
        ("clustering", "f8"),  # variance of the local variance, relative to its mean squared
        ("clustering_t", "f8"),
        ("skew", "f8"),
        ("kurtosis", "f8"),
        ("shoulder", "f8"),  # 0 for a normal core, 0.1 for Student's t with 5 degrees
        ("stuck", "f8"),  # share of steps that stay on the lowest or the highest value
        ("season", "f8"),  # share of the state's variance that follows a cycle
        ("season_chi2", "f8"),
        ("season_df", "f8"),
        ("trend", "f8"),  # the same for a straight line in time
        ("trend_t", "f8"),
        ("dispersion", "f8"),  # long-run variance of z² / 2, without the large increments
        ("dispersion_large", "f8"),  # with them, but without the huge ones
        ("dispersion_all", "f8"),  # with those too, cut back to HUGE_Z
        ("doubt", "f8"),  # 0 if the core is normal, 1 if fat tails may not be jumps
        ("cut", "f8"),  # |z| above which an increment is large
        ("trust", "f8"),  # weight of the neighbours' volatility in that comparison
    ]
)
LAGS = 6

#: The rough fit has at most NODES nodes, each a state, a mean and a log variance.
NODES = 64
#: It is tabulated per cell as the mean's intercept and slope, 1 / sd, and a zone of the state axis.
INTERCEPT, SLOPE, PRECISION, ZONE = range(4)
ZONES = 6

#: Steps are classed by powers of two, and the usual step is in class USUAL_CLASS.
CLASSES = 12
USUAL_CLASS = 4

#: Sums are kept apart for ordinary increments, large ones (|z| > cut) and huge ones.
CORE, LARGE, HUGE = range(3)
TIERS = 3
HUGE_Z = 12.0
#: Sums per cell: 1, Δ, Δ², xΔ, r, r², and the following increment and its length.
COUNT, STEP, STEP2, STATE, RESIDUAL, RESIDUAL2, NEXT, NEXT_STEP = range(8)
#: Series of which the papers' methods sum powers: 1, Δ, d, d², U = d²/Δ, U², and the change in U
#: and in d that comes from doubling the step.
ONES, TIME, MOVE, MOVE2, SQUARE, SQUARE2, SQUARE_BIAS, MOVE_BIAS = range(8)
LANES = 8

#: Totals per group. Lag-one pairs: their number, Σzz', Σz², and Σ 1/(sd sd'). CLEAR counts the
#: increments that no diffusion explains. A histogram of large z per zone follows the totals.
(
    VALUES,
    INFINITE,
    PATHS,
    GAPS,
    SPIKES,
    PAIRS,
    PAIR_ZZ,
    PAIR_Z2,
    PAIR_WEIGHT,
    CLEAR,
    CLEAR_Z2,
    CLEAR_HUGE,
    HISTOGRAM,
) = range(13)
#: Sizes |z| / cut fall in SIZES bins per sign, whose edges grow by SIZE_RATIO.
SIZES = 20
SIZE_RATIO = 1.2
TOTALS = HISTOGRAM + ZONES * 2 * SIZES

#: The least state and minus the greatest, without spikes and with them; they combine by minimum.
LOW, MINUS_HIGH, RAW_LOW, RAW_MINUS_HIGH = range(4)

#: An increment is judged against HALO neighbours on each side, so a block hands on EDGE
#: observations at each end.
HALO = 12
EDGE = 2 * HALO + 1
