"""The fit of a parametric family: one more equation for the problem of one variable.

The free curves are fitted first. Their binned responses give the start, so no starting value needs
to be good, and their tests of hypotheses stay in the record.
"""

from dataclasses import dataclass, replace

import numpy as np

from xdiff._arrays import diagonal, interpolate, take
from xdiff._errors import Status
from xdiff._methods.base import Request
from xdiff._methods.likelihood.averaging import Posterior, Terms, free_terms
from xdiff._methods.likelihood.batch import Batch
from xdiff._methods.likelihood.checks import describe_simulations
from xdiff._methods.likelihood.curves import LONGEST_STEP, NodePosterior
from xdiff._methods.likelihood.forms import Form, Responses, form_of, regress
from xdiff._methods.likelihood.newton import finite, maximise
from xdiff._methods.likelihood.plain import PlainProblem
from xdiff._methods.likelihood.plain_fit import (
    finish_curves,
    is_linearised,
    is_memoryless,
    problem_of,
)
from xdiff._types import Array

#: The chain has at least the nodes of a spline of so many intervals, as few parameters are sharp.
_KNOTS = 32
#: The unit of θ, in standard errors, under which the free prior is flat to five digits.
_UNIT = 10.0
#: A combination of parameters with less than this share of their own information is undetermined.
_UNDETERMINED = 1e-10
#: The data determine a parameter if they, and not the free prior, give this share of its precision.
_DETERMINED = 0.99
#: σ² may vanish at the very end of the data. It keeps this share of its mean there.
_RESIDUE = 1e-12


@dataclass(frozen=True)
class FamilyCurves:
    """A family at the nodes, with the coefficients start + root θ."""

    form: Form
    #: (fit, node): the nodes in the user's units.
    x: Array
    #: (fit, 1): the units of the standard σ² and b.
    of_sigma2: Array
    of_drift: Array
    start: Array
    root: Array
    #: (fit, bin, coefficient): the derivatives of log σ² by θ at the start.
    sensitivity: Array
    terms: list[Terms]

    def coefficients(self, theta: Array) -> Array:
        return self.start + (self.root @ theta[..., None])[..., 0]

    def curves(self, theta: Array) -> tuple[Array, Array]:
        s, b = self.form.curves(self.x, self.coefficients(theta))
        s = np.maximum(s, _RESIDUE * s.mean(1, keepdims=True))
        return s / self.of_sigma2, b / self.of_drift

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        ds, db = self.form.derivatives(self.x, self.coefficients(theta))
        return ds @ self.root / self.of_sigma2[..., None], db @ self.root / self.of_drift[..., None]

    def excess(self, step: Array) -> Array:
        return np.abs(self.sensitivity @ step[..., None]).max((1, 2)) / LONGEST_STEP


def fit_family(
    records: Array,
    batch: Batch,
    request: Request,
    knots: int,
    sizes: dict[str, list[int]],
    finite_step: bool,
) -> Array:
    """Replace the free curves of these records by the request's family.

    Returns the misfit of its moments and the p-value of that, (2, fit).
    """
    assert request.family is not None
    misfit = np.full((2, len(records)), np.nan)
    status = records["status"]
    status[status == Status.NO_CONVERGENCE] = Status.OK
    if (at := np.flatnonzero(status == Status.OK)).size:
        responses = Responses.of(records[at])
        form = form_of(request.family, responses)
        start = form.nearest(responses)
        inside = form.admits(start, records["lowest_value"][at])
        status[at[~inside]] = Status.OUTSIDE_FAMILY
        if (at := at[inside]).size:
            part, own = records[at], take(batch, at)
            exact = finite_step and not is_linearised(own).any()
            free = problem_of(own, max(knots, _KNOTS), exact, finite_step)[0]
            equation = _equation(
                take(form, inside), start[inside], Responses.of(part), own, free.layout.nodes
            )
            # Two moments say all there is on a few parameters. The balance would count it twice.
            balance = replace(free.balance, count=0 * free.balance.count)
            problem = replace(free, equation=equation, balance=balance)
            misfit[:, at] = _fit(part, own, request, problem, sizes)
            records[at] = part
    return misfit


def _equation(
    form: Form, start: Array, responses: Responses, batch: Batch, nodes: Array
) -> FamilyCurves:
    """θ is zero at the start, and about uncorrelated."""
    frame, scale = batch.pilot.frame, batch.pilot.frame.scale[:, :1]
    jacobian = np.nan_to_num(responses.whitened(form, start)[1], posinf=0, neginf=0)
    norms = np.linalg.norm(jacobian, axis=1, keepdims=True) + 1e-300
    values, vectors = np.linalg.eigh((jacobian / norms).mT @ (jacobian / norms))
    seen = np.where(values > _UNDETERMINED, values, np.inf)
    root = _UNIT * vectors / np.sqrt(seen)[:, None] / norms.mT
    weight = responses.sigma2.weight
    sensitivity = jacobian[:, : weight.shape[1]] @ root / np.sqrt(weight + 1e-300)[..., None]
    x = (frame.centre[:, :1] + scale * nodes).clip(batch.extremes[..., 0], batch.extremes[..., 1])
    terms = [free_terms(np.arange(start.shape[1]), len(start))]
    return FamilyCurves(
        form, x, scale**2 / batch.dt, scale / batch.dt, start, root, sensitivity, terms
    )


def _fit(
    records: Array,
    batch: Batch,
    request: Request,
    problem: PlainProblem,
    sizes: dict[str, list[int]],
) -> tuple[Array, Array]:
    rows, nodes, equation = batch.rows, problem.layout.nodes, problem.equation
    assert isinstance(equation, FamilyCurves)
    theta, covariance, converged = _solve(problem, equation.start.shape[1])
    records["status"][~converged] = Status.FAMILY_NOT_FITTED
    # The bins did not show all of the domain.
    s, b = equation.form.curves(equation.x, equation.start)
    records["status"][~(np.isfinite(s + b).all(1) & (s[:, 1:-1] > 0).all(1))] = (
        Status.OUTSIDE_FAMILY
    )
    theta, covariance = np.nan_to_num(theta) * converged[:, None], np.nan_to_num(covariance)

    s, b = equation.curves(theta)
    jacobian = np.nan_to_num(np.concatenate(equation.derivatives(theta), 1), posinf=0, neginf=0)
    weight = np.nan_to_num(np.c_[s**-2, 1 / s], posinf=0)

    def doubt_of(of_s: Array, of_b: Array) -> Array:
        """The covariance of θ that goes with one standard deviation of both curves."""
        change = regress(jacobian, np.nan_to_num(np.c_[of_s, of_b]), weight)
        return change[..., None] * change[:, None]

    # As for free curves: the speed of a process that a step forgets, and noise and averaging.
    speed, excess = 2.0 * is_memoryless(batch)[:, None], np.sqrt(batch.excess.variance)
    covariance += doubt_of(speed * s, speed * b)
    covariance += doubt_of(excess * s, excess * (1 - batch.observed.instrument[:, None]) * b)
    edf = _shares(jacobian, weight)
    posterior = NodePosterior(np.c_[s, b], jacobian @ covariance @ jacobian.mT, edf, 1 + 0 * edf)
    finish_curves(records, batch, request, nodes, posterior, sizes)

    jumps = interpolate(equation.x, records["bin_edges"], records["jump_variance"])
    jumps /= equation.of_sigma2
    covariance += doubt_of(jumps * batch.jumps.doubt[:, None], 0 * b)
    params, by_coefficient = equation.form.parameters(equation.coefficients(theta))
    by_theta = by_coefficient @ equation.root
    records["family_params"], records["family_cov"] = params, by_theta @ covariance @ by_theta.mT
    chance = np.where(batch.jumps.chance > 0, batch.jumps.chance, np.inf)[:, None]
    size = interpolate(rows.inputs[..., 0], nodes, jumps) * rows.step / chance
    working = problem.working(s, b)
    records["llf"] = working.log_likelihood(batch.rows, batch.distortion, batch.jumps, size)
    describe_simulations(records, batch, working)
    return working.misfit(rows, edf.sum(1))


def _solve(problem: PlainProblem, size: int) -> tuple[Array, Array, Array]:
    """θ, its covariance, and whether the data determine it."""
    fitted = [Posterior.vague(np.zeros((len(problem.nobs), 1, size)))]
    for _ in range(2):  # The loop stops within a standard error. Published digits need one more.
        fitted, converged = maximise(problem, fitted)
    (system,), sound = finite(problem.linearise([fitted[0].mean]))
    covariance, edf = (each[:, 0] for each in fitted[0].moments(system))
    determined = (edf.min(1) > _DETERMINED) & (diagonal(covariance) > 0).all(1)
    return fitted[0].mean[:, 0], covariance, converged & sound & determined


def _shares(jacobian: Array, weight: Array) -> Array:
    """How many of the parameters σ² and b each have, (fit, 2): the sums of their leverages."""
    leverage = (np.linalg.qr(np.sqrt(weight)[..., None] * jacobian)[0] ** 2).sum(-1)
    return leverage.reshape(len(leverage), 2, -1).sum(-1)
