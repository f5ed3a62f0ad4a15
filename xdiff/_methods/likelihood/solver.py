"""The likelihood method, from the sums of a tile of series to their records."""

import numpy as np

from xdiff._arrays import diagonal, put, take
from xdiff._bases import Fourier, Knotted
from xdiff._errors import Status
from xdiff._methods.base import Method, Request, Solver
from xdiff._methods.diagnose import diagnose
from xdiff._methods.likelihood.batch import Batch
from xdiff._methods.likelihood.families import fit_family
from xdiff._methods.likelihood.general_fit import curve_knots, fit_general
from xdiff._methods.likelihood.general_start import substeps_for
from xdiff._methods.likelihood.hypotheses import HYPOTHESES
from xdiff._methods.likelihood.jumps import find_jumps
from xdiff._methods.likelihood.noise import Evidence, Excess, autocorrelations, straightened
from xdiff._methods.likelihood.observation import lag_one_bend, observe
from xdiff._methods.likelihood.plain_fit import fit_plain, is_linearised
from xdiff._methods.likelihood.terms import Catalogue
from xdiff._methods.records import NODES, start_records, store_fits
from xdiff._methods.residual_moments import ResidualMoments
from xdiff._methods.structure import Structure
from xdiff._moments import layout as L
from xdiff._moments.frame import mean_owners
from xdiff._moments.rows import Rows
from xdiff._moments.screens import SCORES
from xdiff._moments.sums import Sums
from xdiff._moments.survey import Survey
from xdiff._types import Array

_LADDER = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
#: The axis of one variable is like a spline of _KNOTS[i] intervals from _FROM[i] increments on.
_FROM = np.array([0, 200, 700, 2500, 8000, 30_000, 90_000])
_KNOTS = np.array([8, 12, 16, 24, 32, 48, 64])
#: How far the residuals' lag-one autocorrelation may be off because the pilot is rough: always, at
#: a step that forgets everything, and if such steps are uneven too.
_BLUR = (0.002, 0.007, 0.04)
#: A variance this far below the others is only that of rounding to single precision.
_ROUNDING = 1e-10
#: Points that stand for the data in averages over inputs: of one variable, of several, and with
#: memory, under which σ² varies most.
_SAMPLES = (192, 512, 1024)


def _knots(n: Array | int) -> Array:
    return _KNOTS[np.searchsorted(_FROM, n, side="right") - 1]


class LikelihoodSolver(Solver):
    def __init__(self, method: Method, request: Request, finite_step: bool) -> None:
        self.method, self.request, self.finite_step = method, request, finite_step
        inputs = request.inputs
        self.catalogue = (
            None if inputs.plain else Catalogue.of(inputs, request.size // request.groups)
        )
        most = int(_knots(request.size)) if inputs.plain else curve_knots(inputs.period)
        self.candidates = (
            self._sizes(most) if inputs.variables == 1 else {"sigma2": [1], "drift": [1]}
        )

    @property
    def structure(self) -> Structure | None:
        return None if self.catalogue is None else self.catalogue.structure

    def _sizes(self, knots: int) -> dict[str, list[int]]:
        """The sizes of the user's basis that can hold a spline of so many knots."""
        basis, found = self.request.basis, {}
        for name, own in (
            ("sigma2", knots),
            ("drift", knots // 2 if self.catalogue is None else knots),
        ):
            rungs = np.searchsorted(_LADDER, own)
            if self.request.K is not None:
                found[name] = list(self.request.K)
            elif isinstance(basis, Knotted):
                found[name] = _LADDER[: rungs + 1 + 3 * (basis.degree < 2)].tolist()
            else:
                sizes = np.minimum(_LADDER[: rungs + 5], 60)
                found[name] = sorted(
                    {*(sizes | 1 if isinstance(basis, Fourier) else sizes).tolist()}
                )
        return found

    @property
    def sizes(self) -> dict[str, int]:
        inputs = self.request.inputs
        sizes = super().sizes | {
            "variable": inputs.variables,
            "score": len(SCORES),
            "hypothesis": len(HYPOTHESES) + len(inputs.covariates),
            "parameter": len(self.request.family.parameters) if self.request.family else 1,
        }
        if (structure := self.structure) is not None:
            sizes |= {"input": len(inputs), "node": NODES, "function": len(structure.functions) + 1}
            sizes |= {"mean_function": max(len(mean_owners(inputs)), 1)}
            sizes |= {"sample": _SAMPLES[2 if inputs.remembers else inputs.variables > 1]}
            for block, factors in structure.factors.items():
                sizes |= {
                    f"{block}_curve": structure.curves(block),
                    f"{block}_column": len(factors),
                }
        return sizes

    def prepare(self, survey: Survey) -> None:
        """Refuse values that wrap around, unless they have been declared an angle."""
        plans, turn = survey.plans, self.request.turn
        wraps = plans["wraps"] > 0
        if turn is not None:
            width = plans["high"] - plans["low"]
            wraps = (plans["longest"] > turn / 2) & (width <= 1.001 * turn)
        plans["status"][wraps & (plans["status"] == 0)] = Status.WRAPS_AROUND

    def _evidence(
        self,
        survey: Survey,
        moments: ResidualMoments,
        at: Array | slice = slice(None),
        doubt: Array | float = 0.0,
    ) -> Evidence:
        """From the moments of the fits ``at``, whose lag one is in so much further ``doubt``."""
        pilot, request = survey.pilot, self.request
        coarse = np.clip(2 * pilot.pull[at], 1 - moments.memory, 1)
        uneven = np.repeat(survey.plans["classes"] > 1, survey.groups)[at, None]
        blur = np.hypot(_BLUR[0] + (_BLUR[1] + _BLUR[2] * uneven) * coarse, doubt)
        blur = blur + survey.resting[at]  # Their autocorrelation says nothing of noise.
        switches = (request.noise, request.averaged)
        if request.inputs.remembers and request.inputs.direct:
            switches = (False, False)  # The memory explains the autocorrelation.
        return Evidence.of(moments, blur, ~uneven, *switches, np.array(request.declared_means))

    def evidence(self, survey: Survey) -> Array:
        return self._of_mixtures(survey).sum((0, 1))

    def _of_mixtures(self, survey: Survey) -> Array:
        """What each fit and variable tells the others of how the values were observed."""
        if self.request.cells * survey.screens.size == len(survey.plans):  # There are no others.
            return np.zeros((1, 1, 1))
        return self._evidence(survey, ResidualMoments.of(survey)).of_mixtures()

    def _excess(
        self, survey: Survey, rows: Rows, moments: ResidualMoments, evidence: Array, sound: Array
    ) -> tuple[ResidualMoments, Excess]:
        """The excess as in a linear model, and if there is any, again for the model at hand."""
        of_others = evidence - self._of_mixtures(survey)
        excess = self._evidence(survey, moments).posterior(of_others)
        at = sound & excess.marked & ~moments.smooth
        if self.catalogue is not None or survey.groups > 1 or not at.any():
            return moments, excess
        shape = lag_one_bend(*take((rows, survey.pilot, moments, excess), at))
        uneven = survey.plans["classes"][at, None] > 1
        straight, doubt = straightened(take(moments, at), *shape, uneven)
        of_others = of_others[at] if len(of_others) > 1 else of_others
        again = self._evidence(survey, straight, at, doubt).posterior(of_others)
        return put(at, (straight, again), (moments, excess))

    def solve(self, survey: Survey, sums: Sums, evidence: Array) -> Array:
        request, pilot = self.request, survey.pilot
        rows = sums.rows(pilot)
        records = start_records(self.dtype, survey, sums, rows.count.sum(1), request.size)
        moved = np.einsum("fr,frii->fi", rows.count, rows.scatter + rows.mean[..., None] ** 2)
        records["status"][(records["status"] == 0) & (moved <= 0).any(1)] = Status.CONSTANT
        if request.inputs.variables > 1:
            records["status"][(records["status"] == 0) & _is_redundant(rows)] = Status.REDUNDANT

        moments = ResidualMoments.of(survey, sums)
        moments, excess = self._excess(survey, rows, moments, evidence, records["status"] == 0)
        misfit, at = np.full((2, len(records)), np.nan), np.flatnonzero(records["status"] == 0)
        if at.size:
            runs = records["n_paths"] + records["n_gaps"] + (np.inf if survey.groups > 1 else 0)
            jumps = find_jumps(rows, pilot, sums, survey.screens, request.jumps)
            plans = np.repeat(survey.plans, survey.groups)[at]
            extremes = np.repeat(sums.extremes.values.swapaxes(0, 1), survey.groups, 0)
            rows, pilot, own, jumps = take((rows, pilot, excess, jumps), at)
            inflation = survey.screens["inflation"][at]
            observed = observe(rows, pilot, take(moments, at), own, jumps, inflation)
            ranges = (sums.extents[at], extremes[at])
            batch = Batch(
                rows,
                observed,
                pilot,
                jumps,
                own,
                *ranges,
                plans["dt"][:, None],
                runs[at],
                survey.resting[at, 0] | moments.smooth[at],
            )
            part = records[at]
            part["n_wild"], part["n_stuck"] = sums.counts[at, L.SPIKES], sums.counts[at, L.STUCK]
            part["wall"] = plans["wall"]
            part["residual_quantiles"] = survey.screens["quantiles"][at]
            misfit[:, at] = self._fit(part, batch)
            still = (survey.screens["stuck"][at] > 0.5).any(1)
            part["status"][still & (part["status"] == Status.NO_CONVERGENCE)] = (
                Status.MOSTLY_CONSTANT
            )
            store_fits(records, at, part)
        explained = np.moveaxis(autocorrelations(moments.memory, excess.mean), 0, -1)
        diagnose(records, survey, moments, explained, misfit)
        return records

    def _fit(self, records: Array, batch: Batch) -> Array:
        """Fit like with like: the size of a fit depends on its own data alone."""
        _describe_observation(records, batch)
        if self.catalogue is None:
            kinds = 2 * _knots(batch.observed.nobs) + is_linearised(batch)
        else:
            kinds = substeps_for(batch) * self.finite_step
        misfit = np.full((2, len(records)), np.nan)
        waiting = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
        while waiting:
            at = waiting.pop()
            part, own = records[at], batch if len(at) == len(records) else take(batch, at)
            try:
                with np.errstate(all="ignore"):  # A fit that overflows gets a status.
                    misfit[:, at] = self._fit_alike(part, own, int(kinds[at[0]]))
                records[at] = part
            except np.linalg.LinAlgError:
                # One fit that breaks down must not take the others along.
                if len(at) > 1:
                    waiting += np.array_split(at, 2)
                else:
                    records["status"][at] = Status.NO_CONVERGENCE
        d = batch.rows.mean.shape[-1]
        records["llf"] -= records["nobs"] * np.log(batch.pilot.frame.scale[:, :d]).sum(1)
        return misfit

    def _fit_alike(self, records: Array, batch: Batch, kind: int) -> Array:
        request = self.request
        if self.catalogue is not None:
            return fit_general(records, batch, request, self.catalogue, kind, self.candidates)
        knots = kind // 2
        settings = (records, batch, request, knots, self._sizes(knots), self.finite_step)
        misfit = fit_plain(*settings)
        return misfit if request.family is None else fit_family(*settings)


def _is_redundant(rows: Rows) -> Array:
    """Whether some combination of the variables never moves, or always by the same amount."""
    share = rows.share(rows.count)[..., None]
    step = (share * rows.step[..., None]).sum(1, keepdims=True)
    rate = (share * rows.mean).sum(1, keepdims=True) / step.clip(1e-300)
    apart = rows.mean - rate * rows.step[..., None]
    covariance = (share * apart).mT @ apart + np.einsum("fr,frij->fij", share[..., 0], rows.scatter)
    size = np.sqrt(diagonal(covariance) + rate[:, 0] ** 2 + 1e-300)[..., None]
    return np.linalg.eigvalsh(np.nan_to_num(covariance / size / size.mT))[:, 0] < _ROUNDING


def _describe_observation(records: Array, batch: Batch) -> None:
    """Noise and averaging are reported where they are more likely than not."""
    excess, distortion, rows = batch.excess, batch.distortion, batch.rows
    scale = batch.pilot.frame.scale[:, : rows.mean.shape[-1]]
    records["dt"] = batch.dt[:, 0] * rows.time.sum(1) / rows.count.sum(1)
    noise = distortion.noise.clip(0) * (excess.noisy > 0.5)
    for name, values in {
        "noise_std": scale * np.sqrt(noise),
        "averaged": excess.means > 0.5,
        "observed_factor": distortion.factor,
        "observed_offset": distortion.offset * scale**2,
        "observed_lag": distortion.lag,
        "observed_tied": distortion.ties,
        "free_excess": excess.free_mean - excess.mean,
        "free_excess_std": np.sqrt(np.maximum(excess.free_std**2 - excess.variance, 0)),
    }.items():
        records[name] = values.reshape(records[name].shape)
