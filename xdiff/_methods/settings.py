"""The four methods as users name them. Their solvers, and numba, load on first use.

A method hands its settings to its solver as plain values, so imports run one way.
"""

import math
from dataclasses import dataclass
from numbers import Real

from xdiff._methods.base import Method, Request, Solver
from xdiff._methods.likelihood.fields import likelihood_fields
from xdiff._methods.records import RATE, STATE, Field
from xdiff._methods.structure import Structure

PENALTIES = ("compact", "growing", "real", "one_path")

#: How the papers' methods standardised the data, and the parts of their estimated risk.
_STANDARD = {
    "state_unit": Field("unit of the standardised state", units=STATE),
    "time_scale": Field("unit of the standardised time", units=(0, 1)),
    "total_time": Field("total length of the increments, NT", units=(0, 1)),
}


def _risk_parts(curve: str) -> dict[str, Field]:
    units = (2 * RATE[curve][0], -2)
    return {
        f"{curve}_variance": Field("estimated variance term of the risk", units=units),
        f"{curve}_approximation": Field("estimated approximation error", units=units),
        f"{curve}_step_bias": Field("estimated squared bias from the finite step", units=units),
    }


def _check_positive(method: Method, name: str, zero: bool = False) -> None:
    if (value := getattr(method, name)) is None:
        return
    if not isinstance(value, Real) or not (0 < float(value) < math.inf or (zero and value == 0)):
        raise ValueError(f"{name} must be a positive number or None, got {value!r}.")
    object.__setattr__(method, name, float(value))


@dataclass(frozen=True)
class Likelihood(Method):
    """The default method: σ² and b with bands, in any units and with nothing to tune.

    Parameters
    ----------
    finite_step
        Match the exact moments of an increment of finite length. If False, take the step to be
        infinitesimal, as the other methods do.
    """

    finite_step: bool = True

    curves = ("sigma2", "drift")

    def fields(self, structure: Structure | None = None) -> dict[str, Field]:
        return super().fields() | likelihood_fields(structure)

    def __post_init__(self) -> None:
        object.__setattr__(self, "finite_step", bool(self.finite_step))

    def solver(self, request: Request) -> Solver:
        from xdiff._methods.likelihood.solver import LikelihoodSolver

        return LikelihoodSolver(self, request, finite_step=self.finite_step)


@dataclass(frozen=True)
class Ridge(Method):
    """Ella-Mintsa's estimator of σ²: least squares on U = (ΔX)² / Δ under ‖a‖² ≤ mL.

    Choose it to follow that paper; `Likelihood` is more accurate. None takes the paper's choice
    for the setting, which is set by the number of paths and by ``interval``.

    Parameters
    ----------
    kappa
        The constant of the penalty.
    L
        The bound on the coefficients. On the real line the estimate is also capped at √L.
    penalty
        ``"compact"`` (equation 15), ``"growing"`` (16), ``"real"`` (17) or ``"one_path"`` (19).
    standardize
        Apply the paper to states and σ² of order one, and map back. False is the paper to the
        letter.
    """

    kappa: float | None = None
    L: float | None = None
    penalty: str | None = None
    standardize: bool = True

    curves = ("sigma2",)
    extra_fields = {  # noqa: RUF012
        **_STANDARD,
        **_risk_parts("sigma2"),
        "L": Field("bound on the mean squared coefficient, in standardised units"),
        "cap": Field("cap on the estimate", units=RATE["sigma2"]),
        "constrained": Field("whether the constraint changed the estimate", dtype="i1"),
        "capped": Field("whether the cap changed the estimate", dtype="i1"),
    }

    def __post_init__(self) -> None:
        _check_positive(self, "kappa", zero=True)
        _check_positive(self, "L")
        if self.penalty is not None and self.penalty not in PENALTIES:
            raise ValueError(f"penalty={self.penalty!r} is unknown. Choose among {PENALTIES}.")

    def solver(self, request: Request) -> Solver:
        from xdiff._methods.ridge import RidgeSolver

        return RidgeSolver(
            self,
            request,
            kappa=self.kappa,
            bound=self.L,
            penalty=self.penalty,
            standardize=self.standardize,
        )


@dataclass(frozen=True)
class Projection(Method):
    """Halconruy and Marie's projection least squares estimator of the drift of a jump diffusion.

    Choose it to follow that paper; `Likelihood` is more accurate.

    Parameters
    ----------
    kappa
        The constant c_cal of the penalty c_cal m / (NT). None takes our calibration.
    standardize
        Apply the paper to states and σ² of order one, and map back. False is the paper to the
        letter.
    """

    kappa: float | None = None
    standardize: bool = True

    curves = ("drift",)
    extra_fields = {  # noqa: RUF012
        **_STANDARD,
        **_risk_parts("drift"),
        "instability": Field("L(m) |inverse Gram matrix| over its bound; at most 1 is stable"),
        "admissible": Field("whether the selected size is admissible", dtype="i1"),
        "largest_variance": Field("greatest variance rate over the bins", units=RATE["sigma2"]),
    }

    def __post_init__(self) -> None:
        _check_positive(self, "kappa", zero=True)

    def solver(self, request: Request) -> Solver:
        from xdiff._methods.projection import ProjectionSolver

        return ProjectionSolver(self, request, kappa=self.kappa, standardize=self.standardize)


@dataclass(frozen=True)
class Kernel(Method):
    """Nadaraya-Watson estimators of σ² and b with a Gaussian kernel: the first paper's baseline.

    Parameters
    ----------
    bandwidth
        The kernel's standard deviation, in the state's units. None takes Scott's rule: the
        state's standard deviation times n^(−1/5).
    """

    bandwidth: float | None = None

    curves = ("sigma2", "drift")
    extra_fields = {  # noqa: RUF012
        **_risk_parts("sigma2"),
        **_risk_parts("drift"),
        "bandwidth": Field("bandwidth", units=STATE),
        **{
            f"{curve}_cov": Field("variance of each cell's mean", (f"{curve}_term",), None)
            for curve in curves
        },
        **{
            f"{curve}_sums": Field("numerator and denominator at each node", ("part", "node"), None)
            for curve in curves
        },
    }

    def __post_init__(self) -> None:
        _check_positive(self, "bandwidth")

    def solver(self, request: Request) -> Solver:
        from xdiff._methods.kernel import KernelSolver

        return KernelSolver(self, request, bandwidth=self.bandwidth)


METHODS: dict[str, type[Method]] = {
    kind.__name__.lower(): kind for kind in (Likelihood, Ridge, Projection, Kernel)
}
