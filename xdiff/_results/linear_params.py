"""The parameters of ``model="linear"`` without covariates, in the user's units.

The drift is intercept + jacobian x. The rows [intercept, jacobian] of the variables come first, and
then the upper triangle of σσᵀ.
"""

from dataclasses import dataclass

import numpy as np

from xdiff._arrays import diagonal
from xdiff._results.model import Model
from xdiff._types import Array


def is_constant_linear(model: Model) -> bool:
    return model.structure is not None and model.structure.linear and not model.covariates


def labels(model: Model) -> list[str]:
    if not model.several:
        return ["intercept", "jacobian", "sigma2"]
    names, found = model.names, []
    for name in names:
        found += [f"intercept[{name}]", *(f"jacobian[{name}, {other}]" for other in names)]
    return found + [f"sigma2[{a}, {b}]" for k, a in enumerate(names) for b in names[k:]]


@dataclass(frozen=True)
class LinearParams:
    #: (fit, variable, 1 + variable): each variable's row, and a root of its covariance.
    rows: Array
    roots: Array
    #: σσᵀ, and the variance of the log of its diagonal.
    noise: Array
    doubt: Array

    @classmethod
    def of(cls, model: Model, records: Array) -> "LinearParams":
        from xdiff._results.fitted import Fitted  # It loads numba.

        fitted = Fitted.of(model, records)
        equation, centre, scale = fitted.equation, fitted.frame.centre, fitted.frame.scale
        count, d = centre.shape
        v = np.repeat(np.eye(d + 1, d, -1)[None], count, 0)
        design = equation.design("drift", equation.functions(v))
        slopes = (design[:, 1:] - design[:, :1]) / scale[..., None]
        to_row = np.concatenate([design[:, :1] - centre[:, None] @ slopes, slopes], 1)
        units = equation.unit * scale / fitted.step[:, None]
        to_row = to_row[:, None] * units[..., None, None]
        values, vectors = np.linalg.eigh(fitted.covariance[0])
        return cls(
            (to_row @ fitted.theta[0][..., None])[..., 0],
            to_row @ (vectors * np.sqrt(values.clip(0))[..., None, :]) @ vectors.mT,
            fitted.coefficients(v[:, :1])[1][:, 0],
            fitted.covariance[1][..., 0, 0],
        )

    def _joined(self, of_rows: Array, of_noise: Array) -> Array:
        return np.c_[of_rows.reshape(len(of_rows), -1), of_noise]

    def values(self) -> Array:
        return self._joined(self.rows, self.noise[:, *np.triu_indices(self.noise.shape[1])])

    def _wishart(self, i: Array, j: Array, k: Array, m: Array) -> Array:
        """The covariance of entries (i, j) and (k, m) of σσᵀ, as for a sample covariance."""
        Q, v = self.noise, self.doubt
        spread = (v[:, i] * v[:, j] * v[:, k] * v[:, m]) ** 0.25 / 2
        return spread * (Q[:, i, k] * Q[:, j, m] + Q[:, i, m] * Q[:, j, k])

    def variances(self) -> Array:
        i, j = np.triu_indices(self.noise.shape[1])
        return self._joined((self.roots**2).sum(-1), self._wishart(i, j, i, j))

    def covariance(self) -> Array:
        """The rows of two variables are as correlated as their noise, and not with σσᵀ itself."""
        (i, j), deviation = np.triu_indices(self.noise.shape[1]), np.sqrt(diagonal(self.noise))
        correlation = self.noise / deviation[..., None] / deviation[:, None]
        of_rows = np.einsum("fij,fiac,fjbc->fiajb", correlation, self.roots, self.roots)
        split = self.rows[0].size
        joint = np.zeros((len(of_rows), split + len(i), split + len(i)))
        joint[:, :split, :split] = of_rows.reshape(-1, split, split)
        joint[:, split:, split:] = self._wishart(i[:, None], j[:, None], i[None], j[None])
        return joint
