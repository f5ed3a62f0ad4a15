"""The estimates as functions of the state, on plain arrays of shape (fit, point)."""

from functools import partial

import numpy as np

from xdiff._bases import Basis
from xdiff._methods.base import Method
from xdiff._methods.design import design
from xdiff._methods.records import interpolate
from xdiff._methods.settings import Kernel, Likelihood, Ridge
from xdiff._results.model import in_threads, succeeded
from xdiff._types import Array

#: Beyond the data, a likelihood fit follows its chord over the last bin or the last _CHORD bins,
#: and levels off within _REACH times the width of those.
_CHORD, _REACH, _CAUTION = 3, 4.0, 0.5


class Curve:
    """One of ``sigma2`` and ``drift``, for any records of one method and basis."""

    def __init__(self, name: str, method: Method, basis: Basis) -> None:
        self.name, self.method, self.basis = name, method, basis
        self.positive = name == "sigma2" and not isinstance(method, Ridge)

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
            rows = kernel_design(records, self.name, inside) if mapped else params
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

        edges = records["bin_edges"]
        rows = design(self.basis, K, inside, records["origin"], records["scale"], edges)
        value, doubt = (rows @ params)[..., 0], np.zeros(x.shape)
        value = np.maximum(value, 0) if self.positive else value
        f, i = np.nonzero(inside != x)
        if not f.size:
            return rows, value, doubt
        slopes, reach = self._slopes(records, K, params)
        side = (x[f, i] > inside[f, i]).astype(int)
        far = np.tanh(np.abs(x[f, i] - inside[f, i]) / reach[f, side])
        rows[f, i] += (far * reach[f, side])[:, None] * slopes[f, side]
        change, edge = far * (reach * (slopes @ params)[..., 0])[f, side], value[f, i]
        if self.positive:
            mean, local = self._locality(records, K, params)
            change, edge = change * (1 - local[f]), edge + 1e-300
            # A rising σ² at most triples. A falling one decays, and never crosses zero.
            ratio = change / edge
            change = edge * np.where(ratio < 0, np.expm1(ratio.clip(max=0)), 2 * np.tanh(ratio / 2))
            back = np.tanh(5 * np.abs(x[f, i] - inside[f, i]) / np.ptp(edges, axis=1)[f]) * local[f]
            gap = mean[f] - edge - change
            change, far = change + back * gap * np.where(gap < 0, 1, 0.3), np.maximum(far, back)
        value[f, i], doubt[f, i] = edge + change, far * np.hypot(edge, change) / 2
        return rows, value, doubt

    def _locality(self, records: Array, K: int, params: Array) -> tuple[Array, Array]:
        """The mean of σ², and from 0 to 1, how far its shape is a local one that will not go on.

        It is local if the data crossed their range about once, so that their ends lie anywhere,
        and none of σ², σ and log σ² is a straight line.
        """
        edges, share = records["bin_edges"], records["bin_count"] + 1e-9
        x, share = (edges[:, 1:] + edges[:, :-1]) / 2, share / share.sum(1, keepdims=True)
        values = (design(self.basis, K, x, records["origin"], records["scale"], edges) @ params)[
            ..., 0
        ]
        values = np.maximum(values, 1e-12 * np.abs(values).max(1, keepdims=True) + 1e-300)
        curves = np.array([x, values, np.sqrt(values), np.log(values)])
        curves -= (share * curves).sum(-1, keepdims=True)
        curves /= np.sqrt((share * curves**2).sum(-1, keepdims=True)) + 1e-300
        bent = 1 - ((share * curves[0] * curves[1:]).sum(-1) ** 2).max(0)
        crossing = (np.diff(edges) / np.sqrt(values)).sum(1) ** 2 / (
            records["nobs"] * records["dt"]
        )
        once = 1 - 1 / (1 + np.minimum(crossing / 1.2, 10) ** 6)
        return (share * values).sum(1), once * bent / (bent + 5e-4)

    def _slopes(self, records: Array, K: int, params: Array) -> tuple[Array, Array]:
        """Per end of the data: the map to the outward slope that is followed, and how far it is."""
        edges = records["bin_edges"]
        points = edges[:, [0, -1, 1, -2, _CHORD, -1 - _CHORD]]
        rows = design(self.basis, K, points, records["origin"], records["scale"], edges)
        widths = np.abs(points[:, 2:] - points[:, [0, 1, 0, 1]])
        chords = (rows[:, [0, 1, 0, 1]] - rows[:, 2:]) / widths[..., None]
        near, far = np.split((chords @ params)[..., 0], 2, axis=1)
        chords = np.where((np.abs(near) < np.abs(far))[..., None], chords[:, :2], chords[:, 2:])
        # The gentler chord, if both agree, and less of it the less sure it is.
        size = np.minimum(near**2, far**2) * (near * far > 0)
        noise = np.einsum("fxm,fxm->fx", self.covary(records, chords), chords)
        return chords * (size / (size + _CAUTION * noise + 1e-300))[..., None], _REACH * widths[
            :, 2:
        ]

    def covary(self, records: Array, rows: Array) -> Array:
        """rows @ the covariance of the coefficients."""
        covariance, m = records[f"{self.name}_cov"], rows.shape[-1]
        return rows * covariance[:, None] if covariance.ndim == 2 else rows @ covariance[:, :m, :m]

    def evaluate(self, records: Array, x: Array, errors: bool = False) -> Array:
        """Values at states (fit or 1, point), then standard errors if asked; NaN if no fit."""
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

    def band(self, value: Array, stderr: Array, z: Array | float) -> tuple[Array, Array]:
        """The bounds z standard errors away. For σ² they are even on the scale of σ."""
        half = z * stderr
        if not self.positive:
            return value - half, value + half
        shift = half**2 / (4 * np.maximum(np.maximum(value, half / 2), 1e-300))
        return np.maximum(value - half + shift, 0) * (half < 2 * value), value + half + shift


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
