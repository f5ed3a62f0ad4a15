"""The bases on which estimates are expanded. Each is defined once, on a reference domain."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xdiff._types import Array

HIGHEST_DEGREE = 10


class Basis(ABC):
    """A family of functions, one set for each size K. Subclass it and write ``evaluate``.

    The functions live on the reference ``domain``. xdiff maps [0, 1] onto the interval of the
    fit; for an unbounded domain it shifts and scales the state. They must be smooth, or smooth
    between the points that ``breaks`` returns.

    Examples
    --------
    >>> class Cosine(Basis):
    ...     def evaluate(self, t, K):
    ...         j = np.arange(K)
    ...         return np.where(j, np.sqrt(2), 1) * np.cos(np.pi * j * t[..., None])
    """

    #: (0, 1), (0, inf) or (-inf, inf).
    domain: ClassVar[tuple[float, float]] = (0.0, 1.0)
    #: If true, the functions are divided by √width when stretched, which keeps them orthonormal.
    orthonormal: ClassVar[bool] = True
    #: If true, a smaller size is the first functions of a larger one.
    nested: ClassVar[bool] = False

    @abstractmethod
    def evaluate(self, t: Array, K: int) -> Array:
        """The functions of size K at points of the domain, along a new last axis."""

    def dimension(self, K: int) -> int:
        """How many functions size K has."""
        return K

    def candidates(self) -> list[int]:
        """The sizes among which the papers' methods choose by default."""
        return list(range(1, 21))

    def breaks(self, K: int) -> Array:
        """The points of [0, 1] between which the functions are smooth."""
        return np.array([0.0, 1.0])

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def compact(self) -> bool:
        return math.isfinite(self.domain[1])


@dataclass(frozen=True)
class Knotted(Basis):
    """Polynomials on K intervals. The likelihood method moves the knots to follow the data."""

    degree: int

    def __post_init__(self) -> None:
        if not isinstance(self.degree, int | np.integer) or not 0 <= self.degree <= HIGHEST_DEGREE:
            raise ValueError(
                f"degree must be a whole number from 0 to {HIGHEST_DEGREE}, got {self.degree!r}."
            )

    @abstractmethod
    def on_knots(self, t: Array, knots: Array) -> Array:
        """The functions at (series, point), for knots of shape (series or 1, K + 1)."""

    def evaluate(self, t: Array, K: int) -> Array:
        flat = np.reshape(t, (1, -1)).astype(float)
        return self.on_knots(flat, self.breaks(K)[None]).reshape(*np.shape(t), -1)

    def candidates(self) -> list[int]:
        return [1, 2, 4, 8, 16, 32]

    def breaks(self, K: int) -> Array:
        return np.arange(K + 1) / K


@dataclass(frozen=True)
class BSpline(Knotted):
    """B-splines on K intervals: K + degree functions that sum to one."""

    degree: int = 3
    orthonormal = False

    def dimension(self, K: int) -> int:
        return K + self.degree

    def on_knots(self, t: Array, knots: Array) -> Array:
        from xdiff._splines import fill_designs

        designs = np.zeros((*t.shape, knots.shape[1] - 1 + self.degree))
        fill_designs(np.array(knots, order="C"), int(self.degree), np.array(t, order="C"), designs)
        return designs


@dataclass(frozen=True)
class Piecewise(Knotted):
    """Orthonormal polynomials on each of K intervals, with no continuity between them."""

    degree: int = 2

    def dimension(self, K: int) -> int:
        return K * (self.degree + 1)

    def on_knots(self, t: Array, knots: Array) -> Array:
        knots = np.broadcast_to(knots, (len(t), knots.shape[1]))
        piece = np.sum(t[..., None] >= knots[:, None, 1:-1], axis=-1)
        left, right = np.take_along_axis(knots, piece, 1), np.take_along_axis(knots, piece + 1, 1)
        local = Legendre().evaluate((t - left) / (right - left), self.degree + 1)
        local /= np.sqrt(right - left)[..., None]
        designs = np.zeros((*t.shape, knots.shape[1] - 1, self.degree + 1))
        np.put_along_axis(designs, piece[..., None, None], local[:, :, None], axis=2)
        return designs.reshape(*t.shape, -1)


@dataclass(frozen=True)
class Fourier(Basis):
    """The first K of 1, √2 cos 2πt, √2 sin 2πt, √2 cos 4πt, ... on the interval."""

    nested = True

    def evaluate(self, t: Array, K: int) -> Array:
        j = np.arange(K)
        angle = 2 * np.pi * ((j + 1) // 2) * np.asarray(t)[..., None]
        return np.where(j, np.sqrt(2) * np.cos(angle - np.pi / 2 * (j % 2 == 0)), 1.0)

    def candidates(self) -> list[int]:
        return list(range(1, 32, 2))


@dataclass(frozen=True)
class Legendre(Basis):
    """The first K Legendre polynomials, orthonormal on the interval."""

    nested = True

    def evaluate(self, t: Array, K: int) -> Array:
        vandermonde = np.polynomial.legendre.legvander(2 * np.asarray(t) - 1, K - 1)
        return vandermonde.reshape(*np.shape(t), K) * np.sqrt(2 * np.arange(K) + 1)


@dataclass(frozen=True)
class Hermite(Basis):
    """The first K orthonormal Hermite functions, on the real line."""

    domain = (-math.inf, math.inf)
    nested = True

    def evaluate(self, t: Array, K: int) -> Array:
        # Beyond 40 every function has underflowed, and its polynomial would overflow.
        t, j = np.clip(t, -40, 40), np.arange(K)
        log_norm = np.cumsum(np.log(np.maximum(2 * j, 1))) + np.log(np.pi) / 2
        polynomials = np.polynomial.hermite.hermvander(t, K - 1).reshape(*t.shape, K)
        return polynomials * np.exp(-log_norm / 2) * np.exp(-t * t / 2)[..., None]


@dataclass(frozen=True)
class Laguerre(Basis):
    """The first K orthonormal Laguerre functions √2 Lⱼ(2t) exp(−t), on t ≥ 0."""

    domain = (0.0, math.inf)
    nested = True

    def evaluate(self, t: Array, K: int) -> Array:
        t = np.minimum(t, 700)
        polynomials = np.polynomial.laguerre.lagvander(2 * t, K - 1).reshape(*t.shape, K)
        return polynomials * (np.sqrt(2) * np.exp(-t))[..., None]


BASES: dict[str, type[Basis]] = {
    kind.__name__.lower(): kind
    for kind in (BSpline, Fourier, Hermite, Laguerre, Legendre, Piecewise)
}
