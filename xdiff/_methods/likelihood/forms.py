"""A family in the coefficients that are solved for, and its member nearest to binned responses.

All is in the user's units. States are (fit, point), and coefficients (fit, coefficient).
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from xdiff._arrays import SHARED
from xdiff._families import AnyFamily, Family, NamedFamily
from xdiff._types import Array

#: Steps of Fisher scoring for σ², which is a generalised linear model in every named family.
_SCORING_STEPS = 12
#: A quadratic σ² keeps this share of its typical value, and a power sees no state under this share
#: of the typical one, so that both have a logarithm.
_LEAST_VARIANCE, _LEAST_STATE = 1e-4, 1e-9
#: Central differences step by this share of a parameter, and by that of its starting value.
_OF_VALUE, _OF_START = 1e-5, 1e-9


class Response(NamedTuple):
    """What the bins of the state say of one curve, each (fit, bin)."""

    x: Array
    value: Array
    #: The inverse of the variance of b, or of log σ².
    weight: Array

    def mean(self, values: Array) -> Array:
        return np.average(values, 1, self.weight, keepdims=True)


class Responses(NamedTuple):
    sigma2: Response
    drift: Response

    @classmethod
    def of(cls, records: Array) -> "Responses":
        return cls(*(Response(*records[f"{c}_responses"].swapaxes(0, 1)) for c in cls._fields))

    def whitened(self, form: "Form", c: Array) -> tuple[Array, Array]:
        """The residuals (fit, 2 × bin) in standard errors, and the curves' derivatives likewise."""
        of_s, of_b = self
        s, b = form.curves(of_s.x, c)[0], form.curves(of_b.x, c)[1]
        ds, db = form.derivatives(of_s.x, c)[0], form.derivatives(of_b.x, c)[1]
        root = np.sqrt(np.c_[of_s.weight, of_b.weight]) / np.c_[s, np.ones(b.shape)]
        residuals = root * np.c_[of_s.value - s, of_b.value - b]
        return residuals, root[..., None] * np.concatenate([ds, db], 1)


class Form(Protocol):
    def curves(self, x: Array, c: Array) -> tuple[Array, Array]:
        """σ² and b."""

    def derivatives(self, x: Array, c: Array) -> tuple[Array, Array]:
        """Theirs by the coefficients, each (fit, point, coefficient)."""

    def nearest(self, responses: Responses) -> Array:
        """The coefficients of greatest quasi-likelihood; NaN if the search cannot start."""

    def admits(self, c: Array, lowest: Array) -> Array:
        """Whether the data, which reach down to ``lowest`` (fit,), lie in the family's domain."""

    def parameters(self, c: Array) -> tuple[Array, Array]:
        """The family's parameters, and their derivatives (fit, parameter, coefficient)."""


def form_of(family: AnyFamily, responses: Responses) -> Form:
    if isinstance(family, Family):
        return OwnForm(family)
    own = responses.sigma2
    centre = own.mean(own.x)
    return NamedForm(family, centre, np.sqrt(own.mean((own.x - centre) ** 2)), own.mean(own.value))


@dataclass(frozen=True)
class NamedForm:
    """b is linear in the first coefficients, and log σ² or σ² in the others.

    So nothing is singular at κ = 0, where θ has no meaning.
    """

    family: NamedFamily = field(metadata=SHARED)
    #: (fit, 1): the mean and the standard deviation of the states, and the mean of σ².
    centre: Array
    spread: Array
    level: Array

    @property
    def _split(self) -> int:
        return 1 + self.family.reverts

    def _powers(self, x: Array, count: int) -> Array:
        return ((x - self.centre) / self.spread)[..., None] ** np.arange(count)

    def _drift_design(self, x: Array) -> Array:
        return self._powers(x, 2) if self.family.reverts else (x / self.centre)[..., None]

    def _variance(self, x: Array, c: Array) -> tuple[Array, Array]:
        """σ², and its derivatives by its own coefficients."""
        power = self.family.power
        if power == "quadratic":
            design = self.level[..., None] * self._powers(x, 3)
            return np.maximum((design @ c[..., None])[..., 0], _LEAST_VARIANCE * self.level), design
        logs = 2 * np.log(np.maximum(x / self.centre, _LEAST_STATE)) if power else 0 * x
        s = self.level * np.exp(c[:, :1] + (c[:, 1:] if power == "gamma" else power) * logs)
        return s, np.stack([s, s * logs], -1)[..., : c.shape[1]]

    def curves(self, x: Array, c: Array) -> tuple[Array, Array]:
        b = (self._drift_design(x) @ c[:, : self._split, None])[..., 0]
        return self._variance(x, c[:, self._split :])[0], b

    def derivatives(self, x: Array, c: Array) -> tuple[Array, Array]:
        ds, db = np.zeros((2, *x.shape, c.shape[1]))
        db[..., : self._split] = self._drift_design(x)
        ds[..., self._split :] = self._variance(x, c[:, self._split :])[1]
        return ds, db

    def nearest(self, responses: Responses) -> Array:
        of_s, of_b = responses
        c = np.zeros((len(self.level), len(self.family.parameters) - self._split))
        c[:, 0] = self.family.power == "quadratic"
        if self.family.power in (0.5, 1):
            c[:, :1] = np.log(of_s.mean(of_s.value / self._variance(of_s.x, c)[0]))
        for _ in range(_SCORING_STEPS):
            s, ds = self._variance(of_s.x, c)
            step = regress(ds / s[..., None], of_s.value / s - 1, of_s.weight)
            # No step takes away more than half of σ² in any bin, or doubles it.
            change = (ds @ step[..., None])[..., 0] / s * (of_s.weight > 0)
            c += step / np.maximum(np.maximum(change, -2 * change).max(1, keepdims=True), 1)
        return np.c_[regress(self._drift_design(of_b.x), of_b.value, of_b.weight), c]

    def admits(self, c: Array, lowest: Array) -> Array:
        return self.family.admits(lowest) & np.isfinite(c).all(1)

    def _parameters(self, c: Array) -> Array:
        centre, spread, level = self.centre[:, 0], self.spread[:, 0], self.level[:, 0]
        beta, eta, power = c.T[: self._split], c.T[self._split :], self.family.power
        if self.family.reverts:
            of_drift = [-beta[1] / spread, centre - spread * beta[0] / beta[1]]
        else:
            of_drift = [beta[0] / centre]
        if power == "quadratic":
            c1, c2 = level * eta[1] / spread, level * eta[2] / spread**2
            of_noise = [level * eta[0] - (c1 - c2 * centre) * centre, c1 - 2 * c2 * centre, c2]
        else:
            gamma = eta[1] if power == "gamma" else power
            of_noise = [np.sqrt(level) * np.exp(eta[0] / 2) / centre**gamma, *eta[1:]]
        return np.stack(of_drift + of_noise, 1)

    def parameters(self, c: Array) -> tuple[Array, Array]:
        h = 1e-20 * np.abs(c) + 1e-100  # A complex step is exact at any size that is small.
        columns = [self._parameters(c + 1j * h * unit).imag for unit in np.eye(c.shape[1])]
        return self._parameters(c), np.stack(columns, -1) / h[:, None]


@dataclass(frozen=True)
class OwnForm:
    """A user's family, whose coefficients are its parameters."""

    family: Family = field(metadata=SHARED)

    @property
    def _start(self) -> Array:
        return np.array(list(self.family.start.values()))

    def curves(self, x: Array, c: Array) -> tuple[Array, Array]:
        return self.family.evaluate("sigma2", x, c), self.family.evaluate("drift", x, c)

    def _steps(self, c: Array) -> Array:
        return _OF_VALUE * np.abs(c) + _OF_START * np.where(self._start, np.abs(self._start), 1)

    def derivatives(self, x: Array, c: Array) -> tuple[Array, Array]:
        h = self._steps(c)
        changes = [
            np.subtract(self.curves(x, c + h * unit), self.curves(x, c - h * unit))
            for unit in np.eye(c.shape[1])
        ]
        ds, db = np.stack(changes, -1) / (2 * h[:, None])
        return ds, db

    def nearest(self, responses: Responses) -> Array:
        return np.array([self._search(own) for own in np.transpose(responses, (2, 0, 1, 3))])

    def _search(self, responses: Array) -> Array:
        """For one fit's responses (curve, part, bin), by their deviance residuals."""
        from scipy.optimize import least_squares

        of_s, of_b = (Response(*own[:, None]) for own in responses)
        root = np.sqrt(responses[:, 2]).ravel()

        def residuals(c: Array) -> Array:
            ratio = of_s.value / self.family.evaluate("sigma2", of_s.x, c[None])
            deviance = np.sign(ratio - 1) * np.sqrt(2 * (ratio - 1 - np.log(ratio)).clip(0))
            error = of_b.value - self.family.evaluate("drift", of_b.x, c[None])
            return root * np.r_[deviance[0], error[0]]

        def jacobian(c: Array) -> Array:
            changes = [residuals(c + h) - residuals(c - h) for h in np.diag(self._steps(c))]
            return np.nan_to_num(np.transpose(changes) / (2 * self._steps(c)), posinf=0, neginf=0)

        if not np.isfinite(residuals(self._start)).all():
            return np.nan * self._start
        c = least_squares(residuals, self._start, jacobian, x_scale="jac").x
        # A parameter whose sign does nothing, such as σ, keeps the one that it started with.
        for k in np.flatnonzero(c * self._start < 0):
            mirrored = np.where(np.arange(len(c)) == k, -c, c)
            c = mirrored if np.array_equal(residuals(mirrored), residuals(c)) else c
        return c

    def admits(self, c: Array, lowest: Array) -> Array:
        found = ~np.isnan(c[:, 0])
        s, b = self.curves(lowest[found, None], c[found])
        found[found] = ((s >= 0) & np.isfinite(s + b))[:, 0]
        return found

    def parameters(self, c: Array) -> tuple[Array, Array]:
        return c, np.eye(c.shape[1]) + 0 * c[..., None]


def regress(design: Array, response: Array, weight: Array) -> Array:
    """Weighted least squares for each fit, whatever the scales of the columns; NaN counts as 0."""
    root = np.sqrt(weight)[..., None]
    design = np.nan_to_num(root * design, posinf=0, neginf=0)
    norms = np.linalg.norm(design, axis=1, keepdims=True) + 1e-300
    return (np.linalg.pinv(design / norms) @ (root * response[..., None]) / norms.mT)[..., 0]
