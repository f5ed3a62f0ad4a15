"""What the increments of a block add up to."""

from dataclasses import dataclass, field, replace

import numpy as np

from xdiff._jit import frozen
from xdiff._moments import cross_moments
from xdiff._moments import layout as L
from xdiff._moments.cells import step_class
from xdiff._moments.increments import LONGEST_RUN, Increments
from xdiff._moments.lanes import aligned_zeros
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

    #: (fit, bin, lane) with bins by tier, class of step and cell; or the papers' power
    #: sums (fit, cell, order, lane); or cross moments (fit, class, u, u).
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
        elif inputs.crossed:
            shape = (pilot.by_class.shape[1], *[cross_moments.width(d)] * 2)
        else:
            kinds = (L.TIERS if d == 1 else 1) * pilot.by_class.shape[1]
            bins = kinds * int(pilot.cells.widths.prod()) if inputs.binned else 0
            shape = (bins, Lanes(len(inputs), d).size)
        return cls(
            aligned_zeros((fits, *shape)),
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
        np.minimum(self.extents[..., 0], other.extents[..., 0], out=self.extents[..., 0])
        np.maximum(self.extents[..., 1], other.extents[..., 1], out=self.extents[..., 1])
        self.extremes = self.extremes | other.extremes
        self.singles += other.singles

    def tally(self, lane: int, increments: Increments, at: Array) -> None:
        """Add those of some increments that are counted to one of the counts."""
        if (at := at[increments.counted[at]]).size:
            self.counts[:, lane] += np.bincount(increments.fit_at(at), minlength=len(self.counts))

    def add(self, increments: Increments, pilot: Pilot, rules: Array) -> Residuals:
        """Add a block, and return its residuals. Spikes and stuck values become gaps."""
        step, inputs = increments.step, pilot.frame.inputs
        found = pilot.residuals(increments)
        self.tally(L.GAPS, increments, increments.gaps)
        if not np.isnan(wall := increments.plans["wall"]).all():
            stuck = np.flatnonzero((increments.x[0] == increments.spread(wall)) & (step > 0))
            self.tally(L.STUCK, increments, stuck)
            increments.leave_out(stuck)
            found.r[0, stuck] = 0
        outliers = find_outliers(increments, found, rules)
        self.tally(L.SPIKES, increments, outliers.spikes)
        increments.leave_out(outliers.spikes)

        runs, cuts = increments.runs(), frozen(rules[..., 0])
        room = np.empty(LONGEST_RUN + L.LAGS)
        add_z_sums(found.r, found.precision, outliers.marks, runs, cuts, room, self.z_sums)
        self._widen(found.v, runs, inputs.variables)
        # Only one variable has tiers.
        large = outliers.at if inputs.variables == 1 else outliers.at[:0]
        tiers = self._add_large(increments, pilot, found, outliers, cuts) if large.size else large
        kind: Array | int = 0
        if pilot.uneven:
            classes = increments.spread(increments.plans["classes"] > 1)
            kind = np.where(classes, step_class(step), L.USUAL_CLASS)
        if inputs.binned:
            cells = int(pilot.cells.widths.prod())
            bins = (found.bins + cells * kind).astype(np.uint32) if pilot.uneven else found.bins
            bins[large] = bins[large] + tiers * cells * pilot.by_class.shape[1]
            v, moves, r = tuple(found.v), tuple(found.moves), tuple(found.r)
            per_fit, lanes = self.bins.shape[1], Lanes(len(inputs), inputs.variables).room
            add_to_bins(v, moves, r, step, runs, bins, per_fit, lanes, self.bins.reshape(-1))
        elif inputs.crossed:
            cross_moments.add(increments, found, kind, self.bins)
        else:
            tier = np.zeros(increments.size)
            tier[large] = tiers
            self._add_singles(increments, found, tier)
        return found

    def _widen(self, v: Array, runs: Array, variables: int) -> None:
        """Take in the inputs where the increments of some runs start, and the states they reach."""
        for end, extreme in enumerate((np.minimum, np.maximum) if len(runs) else ()):
            known = self.extents[..., end]
            if (extreme(known, extreme.reduce(v, 1)) == known).all():  # As in most blocks.
                continue
            own = extreme.reduceat(v, runs[:, :2].ravel(), axis=1)[:, ::2]
            extreme(own[:variables], v[:variables, runs[:, 1]], out=own[:variables])
            for j, values in enumerate(own):
                extreme.at(known[:, j], runs[:, 2], values)

    def _add_large(
        self, increments: Increments, pilot: Pilot, found: Residuals, large: Outliers, cuts: Array
    ) -> Array:
        """Count what the test for jumps needs of one variable's large increments. Returns tiers."""
        marks, at, fit, size, clear, _ = large
        counted, sure, huge = increments.counted[at], marks[0, at] == L.HUGE, clear > L.HUGE_Z
        for lane, values in ((L.CLEAR, sure), (L.CLEAR_Z2, sure * size**2), (L.CLEAR_HUGE, huge)):
            self.counts[:, lane] += np.bincount(fit, counted * values, len(self.counts))
        zone = pilot.zones(fit, found.v[0, at])
        place = np.minimum(np.log(size / cuts[fit, 0]) // np.log(L.SIZE_RATIO), L.SIZES - 1)
        place = place.astype(int) + L.SIZES * (found.r[0, at] > 0)
        np.add.at(self.sizes, (fit, zone, place), counted)
        return np.where(huge, L.HUGE, L.LARGE)

    def _add_singles(self, increments: Increments, found: Residuals, tier: Array) -> None:
        at = np.flatnonzero(increments.counted & (increments.step > 0))
        step, after, fit = increments.step[at], increments.step[at + 1], increments.fit[at]
        lanes = [fit, tier[at], np.ones(len(at)), step, step**2, after]
        lanes += [found.v[:, at] * step, found.r[:, at], found.moves[:, at + 1] * (after > 0)]
        self.singles.append(np.vstack(lanes).T)

    def rows(self, pilot: Pilot) -> Rows:
        """The rows that these sums make, given the pilot under which they were taken."""
        crossed = pilot.frame.inputs.crossed
        rows = cross_moments.sigma_rows(self.bins) if crossed else self._listed(pilot)
        return replace(rows, mean=rows.residual + pilot.moments(rows)[0])

    def _listed(self, pilot: Pilot) -> Rows:
        """A row for each bin that is not empty, or for each increment."""
        (fits, classes), inputs = pilot.by_class.shape[:2], pilot.frame.inputs
        lanes = Lanes(len(inputs), inputs.variables)
        if inputs.binned:
            fit, place = np.nonzero(self.bins[..., 0] > 0)
            tier, kind = np.divmod(place // pilot.cells.widths.prod(), classes)
            sums = self.bins[fit, place]
        else:
            table = np.concatenate(self.singles)
            # By covariates and then by size: an order that neither chunks nor variables decide.
            covariates = table[:, 2:][:, lanes.parts[0]][:, inputs.variables :].sum(1) / table[:, 3]
            size = np.einsum("ij,ij->i", table, table)
            table = table[np.lexsort((size, covariates.round(9), table[:, 0]))]
            fit, tier, sums = table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2:]
            kind = step_class(sums[:, 1]) * pilot.uneven
        return lanes.rows(*padded(fit, fits, sums, kind, tier))
