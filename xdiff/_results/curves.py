"""The estimates as functions of the state, on plain arrays of shape (fit, point)."""

from functools import partial

import numpy as np

from xdiff._arrays import interpolate, ramp
from xdiff._bases import Basis
from xdiff._families import NamedFamily
from xdiff._methods.base import Method
from xdiff._methods.design import design
from xdiff._methods.records import TESTS
from xdiff._methods.settings import Kernel, Likelihood, Ridge
from xdiff._results.beyond import Expansion, extend
from xdiff._results.model import in_threads, succeeded
from xdiff._types import Array

#: A 95% band spans the 90% band of the estimate that has no prior on noise and averaging. That
#: keeps its coverage near 90% when noise is just too faint to be found.
_Z90, _Z95 = 1.645, 1.96
_FREE_LEVEL = _Z90 / _Z95
#: That doubt counts for speeds as the lag-one autocorrelation rises between these. Values that
#: forget within a step could be all noise, but the speed of what lies under them describes nothing.
_PERSISTS = (0.15, 0.3)


class Curve:
    """One of ``sigma2`` and ``drift``, for any records of one method and basis."""

    def __init__(
        self, name: str, method: Method, basis: Basis, family: NamedFamily | None = None
    ) -> None:
        self.name, self.method, self.basis, self.family = name, method, basis, family
        self.positive = name.startswith("sigma2") and not isinstance(method, Ridge)

    @property
    def posterior(self) -> "Curve":
        """The expansion that holds the uncertainty: for `Likelihood`, a larger one."""
        if not isinstance(self.method, Likelihood) or self.name.endswith("posterior"):
            return self
        return Curve(f"{self.name}_posterior", self.method, self.basis, self.family)

    def terms(self, K: int) -> int:
        return K if isinstance(self.method, Kernel) else self.basis.dimension(K)

    def rows(self, records: Array, x: Array, mapped: bool = True) -> tuple[Array, Array, Array]:
        """For fits of one size: the linear map from coefficients to values (which may be missing
        unless ``mapped``), the values, and the standard deviation that the coefficients lack."""
        K = int(records[f"{self.name}_K_hat"][0])
        params = records[f"{self.name}_params"][:, : self.terms(K), None]
        inside = np.clip(x, records["support"][:, :1], records["support"][:, 1:])
        if isinstance(self.method, Kernel):
            from xdiff._methods.kernel import kernel_design, kernel_values

            value = kernel_values(records, self.name, inside)
            value = np.maximum(value, 0) if self.positive else value
            rows = kernel_design(records, self.name, inside) if mapped else np.empty(0)
            return rows, value, np.zeros(1)
        if not isinstance(self.method, Likelihood):
            rows = design(self.basis, K, inside, records["origin"], records["scale"])
            rows = rows * (inside == x)[..., None]
            value = (rows @ params)[..., 0]
            return (
                rows,
                np.minimum(value, records["cap"][:, None]) if self.name == "sigma2" else value,
                np.zeros(1),
            )

        def rows_at(states: Array) -> Array:
            frame = (records["origin"], records["scale"], records["bin_edges"])
            return design(self.basis, K, states, *frame)

        rows = rows_at(inside)
        value, doubt = (rows @ params)[..., 0], np.zeros(x.shape)
        value = np.maximum(value, 0) if self.positive else value
        if np.any(inside != x):
            fit = Expansion(records, rows_at, params, partial(self.covary, records))
            extend(fit, self.positive, x - inside, rows, value, doubt)
        if self.family is not None:  # Its formula holds everywhere.
            curve = self.name.removesuffix("_posterior")
            value = self.family.evaluate(curve, x, records["family_params"])
        return rows, value, doubt

    def covary(self, records: Array, rows: Array) -> Array:
        """rows @ the covariance of the coefficients."""
        covariance, m = records[f"{self.name}_cov"], rows.shape[-1]
        return rows * covariance[:, None] if covariance.ndim == 2 else rows @ covariance[:, :m, :m]

    def evaluate(self, records: Array, x: Array, errors: bool = False) -> Array:
        """Values at states (fit or 1, point), then standard errors if asked; NaN if no fit."""
        if errors and self.posterior is not self:
            return np.array(
                [self.evaluate(records, x)[0], self.posterior.evaluate(records, x, True)[1]]
            )
        x = np.broadcast_to(x, (len(records), x.shape[-1]))
        out = np.full((1 + errors, *x.shape), np.nan)
        sizes = np.where(succeeded(records), records[f"{self.name}_K_hat"], 0)

        def work(fits: Array, points: slice) -> None:
            part, states = records[fits], x[fits, points]
            known = ~np.isnan(states)
            states = np.where(known, states, part["origin"][:, None])
            rows, value, doubt = self.rows(part, states, errors)
            out[0, fits, points] = np.where(known, value, np.nan)
            if errors:
                variance = np.maximum(np.einsum("fxm,fxm->fx", self.covary(part, rows), rows), 0)
                out[1, fits, points] = np.where(known, np.sqrt(variance + doubt**2), np.nan)

        def some_fits(which: Array, part: slice) -> None:
            work(which[part], slice(None))

        for K in np.unique(sizes[sizes > 0]):
            which = np.flatnonzero(sizes == K)
            width = self.terms(K)
            if len(which) > 1 and x.shape[1] * width < 1 << 22:
                in_threads(partial(some_fits, which), len(which), x.shape[1] * width)
            else:
                for fit in which[:, None]:
                    in_threads(partial(work, fit), x.shape[1], width)
        return out

    def band(
        self, records: Array, value: Array, stderr: Array, z: Array | float
    ) -> tuple[Array, Array]:
        """The bounds z standard errors away from values (fit, point)."""
        if not self.positive:
            return value - z * stderr, value + z * stderr
        if not isinstance(self.method, Likelihood):
            return variance_band(value, stderr, z)
        return variance_band(
            value, stderr, z, records["free_excess"][:, None], records["free_excess_std"][:, None]
        )


def variance_band(
    value: Array,
    stderr: Array,
    z: Array | float,
    excess: Array | float = 0.0,
    doubt: Array | float = 0.0,
) -> tuple[Array, Array]:
    """The band of a variance, which is even on the scale of σ.

    The estimate takes the values to be clean unless they show otherwise. Without that belief it
    would be exp(−excess) times as large, give or take ``doubt``, and the band spans that one's too.
    """

    def around(centre: Array, half: Array) -> tuple[Array, Array]:
        shift = half**2 / (4 * np.maximum(np.maximum(centre, half / 2), 1e-300))
        return np.maximum(centre - half + shift, 0) * (half < 2 * centre), centre + half + shift

    lower, upper = around(value, z * stderr)
    free = around(value, _FREE_LEVEL * z * np.hypot(stderr, doubt * value))
    return np.minimum(lower, free[0] * np.exp(-excess)), np.maximum(
        upper, free[1] * np.exp(-excess)
    )


def with_doubt_on_speed(records: Array, band: Array, power: int) -> Array:
    """Widen the 95% band (3, fit, ...) of a rate (``power`` 1) or a time (−1) like that of σ².

    Noise that was too faint to be found makes the whole process seem faster, and averaging slower.
    """
    if "free_excess" not in (records.dtype.names or ()):
        return band
    shape = (-1, *[1] * (band.ndim - 2))
    share = ramp(records["statistic"][:, TESTS.index("memory")], *_PERSISTS).reshape(shape)
    excess, doubt = (share * records[k].reshape(shape) for k in ("free_excess", "free_excess_std"))
    value, bounds = band[0], []
    with np.errstate(invalid="ignore"):  # A time may be infinite.
        for bound, side, wider in ((band[1], -1, np.fmin), (band[2], 1, np.fmax)):
            half = np.hypot(bound - value, value * np.expm1(side * _Z95 * doubt))
            bounds.append(
                wider(bound, (value + side * _FREE_LEVEL * half) * np.exp(-power * excess))
            )
    return np.array([value, *bounds])


def jump_variance(records: Array, x: Array) -> Array:
    """The jumps' variance rate at states (fit or 1, point); it keeps its end values."""
    values = np.zeros((len(records), x.shape[-1]))
    if "jump_rate" in (records.dtype.names or ()) and (some := records["jump_rate"] > 0).any():
        x = np.broadcast_to(x, values.shape)[some]
        values[some] = interpolate(x, records["bin_edges"][some], records["jump_variance"][some])
    return values


def below(records: Array) -> Array:
    """How many increments start below each bin edge."""
    return np.cumsum(np.insert(records["bin_count"], 0, 0, -1), -1)
