"""What the increments of a block add up to."""

from dataclasses import dataclass, field, replace

import numpy as np

from xdiff._jit import frozen
from xdiff._moments import layout as L
from xdiff._moments.cells import step_class
from xdiff._moments.increments import Increments
from xdiff._moments.outliers import Outliers, find_outliers
from xdiff._moments.pilot import Pilot, Residuals
from xdiff._moments.powers import PowerCells
from xdiff._moments.rows import Lanes, Rows, padded
from xdiff._moments.sentinels import Extremes
from xdiff._moments.sweep import add_to_bins, add_z_sums
from xdiff._types import Array


@dataclass
class Sums:
    """Arrays over fits first. Sums of different parts of the data add."""

    #: (fit, bin, lane) with bins by tier, class of step and cell; or (fit, cell, order, lane).
    bins: Array
    counts: Array
    #: (fit, variable, Z_SUMS).
    z_sums: Array
    #: Large increments, (fit, zone, sign × size).
    sizes: Array
    #: The least and the greatest standard input, (fit, input, 2), spikes aside.
    extents: Array
    extremes: Extremes
    #: Where there are no bins: blocks of single increments, each row a fit, a tier and its lanes.
    singles: list[Array] = field(default_factory=list)
    #: Observations at open ends. See ``increments.py``.
    edges: Array | None = None

    @classmethod
    def zero(cls, pilot: Pilot, series: int, powers: PowerCells | None = None) -> "Sums":
        inputs, (fits, d) = pilot.frame.inputs, pilot.slope.shape
        if powers is not None:
            shape: tuple[int, ...] = (len(powers.edges), powers.order, L.LANES)
        else:
            kinds = (L.TIERS if d == 1 else 1) * pilot.by_class.shape[1]
            bins = kinds * int(pilot.cells.widths.prod()) if inputs.binned else 0
            shape = (bins, Lanes(len(inputs), d).size)
        return cls(
            np.zeros((fits, *shape)),
            np.zeros((fits, L.COUNTS)),
            np.zeros((fits, d, L.Z_SUMS)),
            np.zeros((fits, L.ZONES, 2 * L.SIZES)),
            np.full((fits, len(inputs), 2), [np.inf, -np.inf]),
            Extremes.none(d, series),
        )

    def include(self, other: "Sums") -> None:
        self.bins += other.bins
        self.counts += other.counts
        self.z_sums += other.z_sums
        self.sizes += other.sizes
        self._widen(other.extents)
        self.extremes = self.extremes | other.extremes
        self.singles += other.singles

    def _widen(self, extents: Array) -> None:
        np.minimum(self.extents[..., 0], extents[..., 0], out=self.extents[..., 0])
        np.maximum(self.extents[..., 1], extents[..., 1], out=self.extents[..., 1])

    def tally(
        self, lane: int, increments: Increments, at: Array, weights: Array | float = 1
    ) -> None:
        """Add those of some increments that are counted to one of the counts."""
        weights = increments.counted[at] * weights
        self.counts[:, lane] += np.bincount(increments.fit[at], weights, len(self.counts))

    def add(self, increments: Increments, pilot: Pilot, rules: Array) -> tuple[Residuals, Array]:
        """Add a block. Returns its residuals, and z as (variable, increment).

        Increments that are left out here get a step of zero.
        """
        step, fit = increments.step, increments.fit
        found = pilot.residuals(increments)
        self.tally(L.GAPS, increments, np.flatnonzero(step == 0))
        if not np.isnan(wall := increments.plans["wall"]).all():
            stuck = np.flatnonzero((increments.x[0] == increments.spread(wall)) & (step > 0))
            self.tally(L.STUCK, increments, stuck)
            step[stuck] = found.r[0][stuck] = 0
        z = np.empty((len(found.r), increments.size))
        outliers = []
        for k, (r, precision) in enumerate(zip(found.r, found.precision, strict=True)):
            np.multiply(r, precision, out=z[k])
            outliers.append(find_outliers(z[k], precision, found.moves[k], step, fit, rules[:, k]))
        spikes = np.unique(np.concatenate([each.spikes for each in outliers]))
        self.tally(L.SPIKES, increments, spikes)
        step[spikes] = z[:, spikes] = 0

        tier = np.zeros(increments.size, np.int8)
        if len(z) == 1:
            self._add_large(increments, pilot, found, outliers[0], rules[:, 0, 0], tier)
        runs = _runs(increments)
        for k, own in enumerate(outliers):
            cut = rules[:, k, 0]
            self._add_z(increments, runs, z[k], found.precision[k], own, cut, self.z_sums[:, k])
        if pilot.frame.inputs.binned:
            self._add_to_bins(increments, pilot, found, tier)
        else:
            self._add_singles(increments, found, tier)
        return found, z

    def _add_large(
        self,
        increments: Increments,
        pilot: Pilot,
        found: Residuals,
        outliers: Outliers,
        cuts: Array,
        tier: Array,
    ) -> None:
        """Set the tiers of one variable's increments, and count what the test for jumps needs."""
        at, size, clear, _ = outliers
        if not at.size:
            return
        fit = increments.fit[at]
        tier[at] = np.where(clear > L.HUGE_Z, L.HUGE, L.LARGE)
        sure = clear > cuts[fit] + 1
        self.tally(L.CLEAR, increments, at, sure)
        self.tally(L.CLEAR_Z2, increments, at, sure * size**2)
        self.tally(L.CLEAR_HUGE, increments, at, clear > L.HUGE_Z)
        zone = pilot.zones(fit, found.v[0][at])
        place = np.minimum(np.log(size / cuts[fit]) // np.log(L.SIZE_RATIO), L.SIZES - 1)
        place = place.astype(int) + L.SIZES * (found.r[0][at] > 0)
        np.add.at(self.sizes, (fit, zone, place), increments.counted[at])

    @staticmethod
    def _add_z(
        increments: Increments,
        runs: Array,
        z: Array,
        precision: Array,
        outliers: Outliers,
        cuts: Array,
        sums: Array,
    ) -> None:
        at, fit = outliers.at, increments.fit
        cut = cuts[0] if np.ptp(cuts) == 0 else cuts[fit]
        tamed, large = z.clip(-cut, cut), z[at]
        tamed[at[outliers.clear > cuts[fit[at]] + 1]] = 0  # A jump says nothing of the next step.
        z[at] = 0
        add_z_sums(z, tamed, frozen(precision), runs, fit, added := np.zeros(sums.shape))
        z[at] = large
        sums += added
        for lane, power in ((L.TAIL2, 2), (L.TAIL4, 4)):
            np.add.at(sums[:, lane], fit[at], increments.counted[at] * large**power)

    def _add_to_bins(
        self, increments: Increments, pilot: Pilot, found: Residuals, tier: Array
    ) -> None:
        bins, cells = found.bins, int(pilot.cells.widths.prod())
        if pilot.uneven:
            classes = increments.spread(increments.plans["classes"] > 1)
            bins = bins + cells * np.where(classes, step_class(increments.step), L.USUAL_CLASS)
        bins, large = bins.astype(np.int32, copy=False), np.flatnonzero(tier)
        bins[large] += tier[large].astype(np.int32) * cells * pilot.by_class.shape[1]
        add_to_bins(
            *(tuple(map(frozen, arrays)) for arrays in (found.v, found.moves, found.r)),
            increments.step, increments.counted, increments.fit, bins, self.bins, self.extents,
        )  # fmt: skip

    def _add_singles(self, increments: Increments, found: Residuals, tier: Array) -> None:
        at = np.flatnonzero(increments.counted & (increments.step > 0))
        step, after, fit = increments.step[at], increments.step[at + 1], increments.fit[at]
        v = np.transpose([values[at] for values in found.v])
        lanes = [fit, tier[at], np.ones(len(at)), step, step**2, after, *(v.T * step)]
        lanes += [r[at] for r in found.r] + [move[at + 1] * (after > 0) for move in found.moves]
        self.singles.append(np.transpose(lanes))
        np.minimum.at(self.extents[..., 0], fit, v)
        np.maximum.at(self.extents[..., 1], fit, v)

    def rows(self, pilot: Pilot) -> Rows:
        """The rows that these sums make, given the pilot under which they were taken."""
        fits, classes = pilot.by_class.shape[:2]
        inputs = pilot.frame.inputs
        if inputs.binned:
            fit, place = np.nonzero(self.bins[..., 0])
            tier, kind = np.divmod(place // pilot.cells.widths.prod(), classes)
            sums = self.bins[fit, place]
        else:
            table = np.concatenate(self.singles)
            table = table[np.argsort(table[:, 0], kind="stable")]
            fit, tier, sums = table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2:]
            kind = step_class(sums[:, 1]) * pilot.uneven
        rows = Lanes(len(inputs), inputs.variables).rows(*padded(fit, fits, sums, kind, tier))
        return replace(rows, mean=rows.residual + pilot.moments(rows)[0])


def _runs(increments: Increments) -> Array:
    """The start and stop of each run of counted increments of one fit, and of its stretch."""
    used = increments.counted & (increments.step > 0)
    changes = used[1:] != used[:-1]
    if increments.groups > 1:
        changes |= increments.fit[1:] != increments.fit[:-1]
    borders = np.append(0, np.flatnonzero(changes) + 1)
    own = used[borders[:-1]]
    start, stop = borders[:-1][own], borders[1:][own]
    gaps = np.flatnonzero(increments.step == 0)
    return np.c_[start, stop, gaps[np.searchsorted(gaps, start)]]
