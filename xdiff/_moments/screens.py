"""Statistics of the survey's residuals: what the diagnostics report and the corrections use."""

import math

import numpy as np

from xdiff._jit import helper
from xdiff._moments import layout as L
from xdiff._moments.cells import ramp
from xdiff._types import Array, Record, unsigned

#: E[z²] / E[|z|]² for a normal z, given |z| < 3.
_NORMAL_CORE = 1.555
_PHASES = 12


@helper
def screen_residuals(screen: Record, z: Array, rows: Array) -> None:
    """Shape, autocorrelation and clustering. Large values in ``z`` are then set to zero."""
    n = z.size
    screen.n = n
    core = size = square = 1e-300
    for i in range(n):
        inside = abs(z[i]) < 3.0
        core += 1.0 if inside else 0.0
        size += abs(z[i]) if inside else 0.0
        square += z[i] * z[i] if inside else 0.0
    screen.shoulder = square * core / max(size * size, 1e-100) - _NORMAL_CORE
    screen.doubt = ramp(screen.shoulder - 2.0 / math.sqrt(n), 0.015, 0.06)
    screen.cut = cut = 4.0 + 1.5 * screen.doubt

    huge = wide2 = wide4 = count = m2 = m3 = m4 = 1e-100
    for i in range(n):
        value = z[i] if abs(z[i]) < L.HUGE_Z else 0.0
        huge += 0.0 if abs(z[i]) < L.HUGE_Z else 1.0
        wide2, wide4 = wide2 + value**2, wide4 + value**4
        count += 1.0 if abs(z[i]) < cut else 0.0
        value = value if abs(value) < cut else 0.0
        m2, m3, m4 = m2 + value**2, m3 + value**3, m4 + value**4
    screen.skew = m3 / count / (m2 / count) ** 1.5
    screen.kurtosis = m4 * count / m2**2
    noise = 9.0 / math.sqrt(n)
    screen.dispersion = 1 + _beyond((screen.kurtosis - 3) / 2, noise)
    screen.dispersion_large = 1 + _beyond((wide4 * n / wide2**2 - 3) / 2, noise)
    wide2, wide4 = wide2 + huge * L.HUGE_Z**2, wide4 + huge * L.HUGE_Z**4
    screen.dispersion_all = 1 + _beyond((wide4 * n / wide2**2 - 3) / 2, noise)
    _clustering(screen, z, rows)

    for i in range(n):
        z[i] = z[i] if abs(z[i]) < cut else 0.0
    for lag in range(1, L.LAGS + 1):
        products = scatter = squares = 1e-100
        later, later_rows = z[lag:], rows[lag:]
        for i in range(n - lag):
            paired = rows[i] == later_rows[i]
            product = z[i] * later[i] if paired else 0.0
            products, scatter = products + product, scatter + product * product
            squares += z[i] * z[i] if paired else 0.0
        known = squares > 1
        if lag == 1:
            screen.lag1 = products / squares if known else 0.0
            screen.lag1_se = math.sqrt(scatter) / squares if known else 1.0
        elif known:
            screen.later += products / squares
            screen.later_q += products**2 / scatter


@helper
def _beyond(excess: float, noise: float) -> float:
    """An excess, shrunk to zero where noise of the given size could explain it."""
    return excess - noise * noise / excess if excess > noise else 0.0


@helper
def _clustering(screen: Record, z: Array, rows: Array) -> None:
    """Long-run variance of z², from its sums over blocks of 4, 16, 64, ... steps."""
    n, most = z.size, screen.cut**2
    sums, counts, owner = np.empty(n), np.empty(n), np.empty(n, np.int32)
    mean = variance = 0.0
    for i in range(n):
        sums[i], counts[i], owner[i] = min(z[i] * z[i], most), 1.0, rows[i]
        mean += sums[i] / n
    for i in range(n):
        sums[i] -= mean
        variance += sums[i] ** 2
    inflation, blocks = 1.0, n
    for level in range(7):
        merged = i = 0
        scatter = weight = 0.0
        while i < blocks:
            row, total, count, stop = owner[i], 0.0, 0.0, min(i + 4, blocks)
            while i < stop and owner[i] == row:
                total, count, i = total + sums[i], count + counts[i], i + 1
            sums[merged], counts[merged], owner[merged] = total, count, row
            merged, scatter, weight = merged + 1, scatter + total**2, weight + count**2
        blocks = merged
        if blocks < 6 or variance <= 0 or weight < 1.5 * n:
            break
        ratio = scatter / variance * blocks / (blocks - 1)
        # Wilson and Hilferty's normal score of a chi-squared variable.
        spread = 2 * weight / (9 * n * n)
        score = (ratio ** (1 / 3) - 1 + spread) / math.sqrt(spread)
        inflation = max(inflation, 1 + (ratio - 1) * ramp(score, 2.5, 4.5))
        if level <= 1:
            screen.clustering = (ratio - 1) / (weight / n - 1) * variance / (n * mean * mean)
            screen.clustering_t = score
            screen.trust = max(1 - 1 / inflation, 0.0)
    screen.dispersion *= inflation
    screen.dispersion_large *= inflation
    screen.dispersion_all *= inflation


@helper
def screen_cycles(
    plan: Record, screen: Record, x: Array, d: Array, z: Array, tick: Array, periods: Array
) -> None:
    """Signs that the mean depends on time, and that the state sticks to a bound."""
    n = x.size
    low, high = plan.low - plan.centre, plan.high - plan.centre
    sx = st = sz = szz = stuck = 0.0
    for i in range(n):
        sx, st, sz, szz = sx + x[i] / n, st + tick[i] / n, sz + z[i] / n, szz + z[i] * z[i] / n
        stuck += 1.0 if (d[i] == 0.0) & ((x[i] == low) | (x[i] == high)) else 0.0
    screen.stuck = stuck / n
    sxx = stt = sxt = szt = sdd = 0.0
    for i in range(n):
        t = tick[i] - st
        sxx, stt = sxx + (x[i] - sx) ** 2, stt + t * t
        sxt, szt = sxt + (x[i] - sx) * t, szt + z[i] * t
        sdd += d[i] * d[i]
    if not sxx * stt * szz > 0:
        return
    screen.trend = sxt * sxt / (sxx * stt)
    screen.trend_t = szt / math.sqrt(szz * stt * max(1 - screen.trend, 0.1))

    best = -np.inf
    for period in periods:
        if not (3.9 * plan.usual <= period <= 0.6 * math.sqrt(12 * stt / n)):
            continue
        sums = np.zeros((_PHASES, 3))
        turns = 1 / period
        for i in range(n):
            turn = tick[i] * turns + 1e-4
            phase = unsigned((turn - np.floor(turn)) * (_PHASES - 1e-9))
            sums[phase, 0] += 1
            sums[phase, 1] += x[i] - sx
            sums[phase, 2] += z[i] - sz
        df, share, chi2 = -1.0, 0.0, 0.0
        for phase in range(_PHASES):
            if sums[phase, 0]:
                df += 1
                share += sums[phase, 1] ** 2 / sums[phase, 0] / sxx
                chi2 += sums[phase, 2] ** 2 / sums[phase, 0] / szz
        # A strong cycle makes the state a calendar, and the drift absorbs it. It then shows
        # against the number of independent anomalies.
        if share > 0.5 and 2.9 * period <= math.sqrt(12 * stt / n):
            chi2 = max(chi2, n * sdd / (12 * sxx) * share / (1.001 - share) ** 2)
        if df > 0 and chi2 / df * share > best:
            best = chi2 / df * share
            screen.season, screen.season_chi2, screen.season_df = share, chi2, df
