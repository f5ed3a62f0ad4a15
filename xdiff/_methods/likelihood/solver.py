"""The likelihood method, from the sums of a tile of series to their records."""

import numpy as np

from xdiff._bases import Fourier, Knotted
from xdiff._errors import FEWEST_INCREMENTS, Status
from xdiff._methods.algebra import sandwich
from xdiff._methods.base import Request, Solver
from xdiff._methods.diagnose import diagnose
from xdiff._methods.likelihood import observation
from xdiff._methods.likelihood.express import Rich, express
from xdiff._methods.likelihood.jumps import find_jumps
from xdiff._methods.likelihood.priors import catalogue
from xdiff._methods.likelihood.solve import SOLVED, solve_safely
from xdiff._methods.records import BINS, interpolate, start_records
from xdiff._methods.settings import Likelihood
from xdiff._moments import layout as L
from xdiff._moments.cells import tabulate_all
from xdiff._moments.sums import Sums
from xdiff._moments.survey import Survey
from xdiff._types import Array

_LADDER = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
#: The solver's spline has _KNOTS[i] intervals from _FROM[i] increments on.
_FROM = np.array([0, 200, 700, 2500, 8000, 30_000, 90_000])
_KNOTS = np.array([8, 12, 16, 24, 32, 48, 64])


def _knots(n: Array | int) -> Array:
    return _KNOTS[np.searchsorted(_FROM, n, side="right") - 1]


class LikelihoodSolver(Solver):
    method: Likelihood

    def __init__(self, method: Likelihood, request: Request) -> None:
        self.method, self.request = method, request
        most = int(_knots(request.size))
        self.candidates = {"sigma2": self._sizes(most), "drift": self._sizes(most // 2)}

    def _sizes(self, knots: int) -> list[int]:
        basis = self.request.basis
        if self.request.K is not None:
            return list(self.request.K)
        if isinstance(basis, Knotted):
            return _LADDER[: np.searchsorted(_LADDER, knots) + 1 + 3 * (basis.degree < 2)].tolist()
        sizes = np.minimum(_LADDER[: np.searchsorted(_LADDER, knots) + 5], 60)
        return sorted({*(sizes | 1 if isinstance(basis, Fourier) else sizes).tolist()})

    def evidence(self, survey: Survey) -> Array:
        return observation.averaging_evidence(survey)

    def solve(self, survey: Survey, sums: Sums, evidence: Array) -> Array:
        request, screens, plans = self.request, survey.screens, survey.plans
        raw = sums.extents[..., L.RAW_LOW :].min(1)
        survey = survey.with_extremes(raw[:, 0], -raw[:, 1])
        per_cell = sums.cells.sum((2, 3))
        counts = per_cell[..., L.COUNT].sum(-1)
        records = start_records(self.dtype, survey, sums, counts, request.size)
        tables = np.zeros((*screens.shape, per_cell.shape[2], 4))
        tabulate_all(plans, screens, survey.roughs, tables)

        averaged = request.averaged
        if averaged == "auto":
            averaged = observation.decide_averaged(evidence, request.declared_means)
        observed = np.zeros(screens.shape, observation.OBSERVED)
        observation.observe(observed, survey, sums.totals, request.noise, averaged)
        find_jumps(observed, screens, sums.cells, sums.totals, tables, request.jumps)

        asked = np.zeros(screens.shape, SOLVED)
        asked["knots"] = np.where(records["status"], 0, _knots(counts))
        spent = screens["nodes"] / np.maximum(screens["n"], 10)
        asked["overfit"][..., 0] = 1 / (1 - spent) if survey.whole else 1 / (1 + spent)
        asked["overfit"][..., 1] = 1 + 2 / np.maximum(counts, 1)
        asked["finite_step"] = self.method.finite_step & (observed["memoryless"] == 0)
        given = (plans, observed, sums.cells, tables, sums.extents, catalogue())
        solved, means, covariances, shortfall = solve_safely(given, asked)
        records["status"][(records["status"] == 0) & (solved["knots"] == 0)] = Status.CONSTANT
        records["status"][solved["knots"] < 0] = Status.NO_CONVERGENCE
        records["averaged"] = averaged

        series = np.broadcast_to(plans[:, None], screens.shape)
        for knots in np.unique(solved["knots"][records["status"] == 0]):
            at = (solved["knots"] == knots) & (records["status"] == 0)
            part = records[at]
            part["n_wild"] = sums.totals[at][:, L.SPIKES] + counts[at] - np.rint(solved["nobs"][at])
            self._describe(part, series[at], solved[at], observed[at], per_cell[at], tables[at])
            self._estimate(
                part, series[at], solved[at], observed[at], screens[at], means[at], covariances[at]
            )
            records[at] = part
        diagnose(records, survey, observed, shortfall)
        return records

    def _describe(
        self, part: Array, plans: Array, solved: Array, observed: Array, cells: Array, tables: Array
    ) -> None:
        """The interval, the binned data, and the jumps and noise."""
        basis, centre, dt = self.request.basis, plans["centre"][:, None], plans["dt"][:, None]
        part["nobs"], part["dt"], part["llf"] = (
            np.rint(solved["nobs"]),
            solved["step"] * plans["dt"],
            solved["llf"],
        )
        edges = warp = solved["warp"] + centre
        part["interval"] = part["support"] = part["data_range"] = warp[:, [0, -1]]
        jumps = solved["jump_variance"] / dt
        time = np.maximum(cells[..., L.STEP], 1e-300)
        state = cells[..., L.STATE] / time
        rough = tables[..., L.INTERCEPT] + tables[..., L.SLOPE] * state
        moved = cells[..., L.RESIDUAL] + rough * time
        squared = (
            cells[..., L.RESIDUAL2]
            + rough * (cells[..., L.RESIDUAL] + moved) * cells[..., L.STEP2] / time
        )
        # Sums up to each cell's state; an empty cell repeats the one before it.
        state = np.maximum.accumulate(
            np.where(cells[..., L.COUNT] > 0, state + centre, warp[:, :1]), axis=1
        )
        running = np.cumsum([cells[..., L.COUNT], cells[..., L.STEP], moved, squared], axis=-1)
        if self.request.interval is not None:
            part["interval"] = self.request.interval
            support = np.clip(part["interval"], warp[:, :1], warp[:, -1:])
            inside = np.diff(interpolate(support, state, running[0]))[:, 0]
            empty = inside < FEWEST_INCREMENTS / 2
            part["status"][empty] = Status.NO_DATA_IN_INTERVAL
            part["support"][~empty] = support[~empty]
            place = interpolate(part["support"], warp, np.arange(BINS + 1.0))
            edges = interpolate(
                np.linspace(place[:, 0], place[:, 1], BINS + 1, axis=1), np.arange(BINS + 1.0), warp
            )
            edges[:, [0, -1]] = part["support"]
        running = interpolate(edges, state, running)
        running[:, edges[:, 0] <= warp[:, 0], 0] = 0
        count, time, moved, squared = np.diff(running)
        time = np.where(count > 0, time * dt, np.nan)
        part["bin_edges"], part["bin_count"] = edges, count
        part["bin_drift"], part["bin_sigma2"] = moved / time, squared / time

        low, width = edges[:, 0], edges[:, -1] - edges[:, 0]
        # Unbounded bases are scaled so that their larger sizes oscillate all over the interval.
        part["origin"] = low if basis.domain[0] == 0 else low + width / 2
        part["scale"] = width / {1.0: 1, np.inf: 8}[basis.domain[1]]

        part["noise_std"], part["jump_pvalue"] = np.sqrt(observed["noise"]), observed["jump_pvalue"]
        part["observed_factor"], part["observed_offset"] = observed["factor"], observed["offset"]
        part["observed_lag"] = observed["mean_lag"]
        part["jump_variance"] = jumps = jumps if edges is warp else interpolate(edges, warp, jumps)
        part["jump_rate"] = rate = observed["jump_chance"] / part["dt"]
        mean_variance = (count * (jumps[:, 1:] + jumps[:, :-1]) / 2).sum(1) / np.maximum(
            count.sum(1), 1
        )
        part["jump_size_std"] = np.sqrt(mean_variance / np.maximum(rate, 1e-300))
        part["jump_size_mean"] = observed["jump_mean"] * part["jump_size_std"]

    def _estimate(
        self,
        part: Array,
        plans: Array,
        solved: Array,
        observed: Array,
        screens: Array,
        means: Array,
        covariances: Array,
    ) -> None:
        knots = int(solved["knots"][0])
        blocks = {"sigma2": slice(0, knots + 3), "drift": slice(knots + 3, 3 * knots // 2 + 6)}
        own = blocks["sigma2"]
        warp = solved["warp"] + plans["centre"][:, None]

        # Doubts that the likelihood does not see: the level of the noise, ...
        covariances[:, own, own] += (
            (observed["offset_se"] / observed["factor"] / solved["step"]) ** 2
        )[:, None, None]
        # ... whether fat tails are jumps, ...
        if observed["jumps"].any():
            greville = interpolate(
                np.linspace(0, 1, knots + 3), np.linspace(0, 1, BINS + 1), solved["jump_variance"]
            )
            doubt = (
                greville * (0.03 + 0.7 * np.maximum(screens["doubt"], screens["trust"]))[:, None]
            )
            covariances[:, own, own] += doubt[:, :, None] * doubt[:, None]
        # ... and how fast the process is, where only a linear model could correct for the step.
        if self.method.finite_step and (lost := solved["finite_step"] == 0).any():
            slope, least = screens["slope"][lost], observation.weakest_memory(screens["n"][lost])
            memory = np.clip(1 + slope, least, 0.999)[:, None]
            speed = np.repeat(-np.log(memory), means.shape[1], axis=1)
            speed[:, own] *= 2 / (1 - memory**2)
            speed[:, blocks["drift"]] /= np.maximum(-slope[:, None], 1 - memory)
            means[lost] *= speed
            covariances[lost] *= speed[:, :, None] * speed[:, None]
            doubt = means[lost] * np.where(observed["memoryless"][lost, None], 2, 1.3 - memory)
            covariances[lost] += doubt[:, :, None] * doubt[:, None]
        means /= plans["dt"][:, None]
        covariances /= plans["dt"][:, None, None] ** 2

        mappings = {}
        for k, (name, block) in enumerate(blocks.items()):
            rich = Rich(
                knots >> k, warp, means[:, block].copy(), covariances[:, block, block].copy()
            )
            usable = len(self._sizes(knots >> k))
            mappings[name] = express(
                part, name, rich, self.request.basis, self.candidates[name], usable
            )
            part[f"{name}_edf"] = solved["edf"][:, k]
        cross = covariances[:, own, blocks["drift"]].copy()
        part["cross_cov"] = sandwich(mappings["sigma2"], cross, mappings["drift"])
