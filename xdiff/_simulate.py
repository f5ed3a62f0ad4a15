"""Sample paths of a given stochastic differential equation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xarray as xr

from xdiff._euler import SCRATCH, euler_scheme, evolve
from xdiff._paths.units import NAMELESS
from xdiff._types import Array, Seed

Coefficient: TypeAlias = float | Callable[[Array], Any]

MOST_VALUES = 4_000_000_000


@dataclass(frozen=True)
class Jumps:
    """Centred compound Poisson jumps γ(X) dZ.

    Parameters
    ----------
    rate
        Jumps per unit of time.
    size
        A SciPy distribution of the sizes ζ, such as ``scipy.stats.norm(0, 0.5)``. Their mean is
        compensated, so that the jumps add no drift.
    gamma
        A number or a NumPy function of the state, by which each size is multiplied.
    """

    rate: float
    size: Any
    gamma: Coefficient = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.rate < math.inf:
            raise ValueError(f"The rate of jumps must be zero or positive, got {self.rate!r}.")
        if not (hasattr(self.size, "rvs") or hasattr(self.size, "sample")):
            raise TypeError(
                "size must be a SciPy distribution such as scipy.stats.norm(0, 1), got "
                f"{self.size!r}."
            )
        if not math.isfinite(self.size.mean()):
            raise ValueError(
                "The sizes of the jumps need a finite mean, or they cannot be centred."
            )

    def draw(self, h: float, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        """Increments of Z over steps of length h."""
        cells = math.prod(shape)
        count = rng.poisson(self.rate * h * cells)
        sizes = (
            self.size.rvs(count, random_state=rng)
            if hasattr(self.size, "rvs")
            else self.size.sample(count, rng=rng)
        )
        total = np.bincount(rng.integers(cells, size=count), sizes, cells).reshape(shape)
        return total - self.rate * h * self.size.mean()


def check_counts(copies: int = 1, **counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be a positive whole number, got {count!r}.")
    if copies * int(counts["n_paths"]) * int(counts["n_steps"]) > MOST_VALUES:
        raise ValueError(
            f"That is over the limit of {MOST_VALUES:,} values. Simulate fewer paths at a time."
        )


def time_coordinate(dim: str, times: Array, unit: str) -> xr.Variable:
    return xr.Variable(
        dim, times, {"long_name": "time"} | ({} if unit in NAMELESS else {"units": unit})
    )


class _Step(NamedTuple):
    """One step of NumPy functions, with the increments of W and of Z as (substep, path)."""

    drift: Callable[[Array], Any]
    sigma: Callable[[Array], Any]
    gamma: Callable[[Array], Any]
    shocks: Array
    leaps: Array | None


def _drift(step: _Step, k: int, x: Array, b: Array) -> None:
    b[:] = step.drift(x)


def _shock(step: _Step, k: int, x: Array, move: Array) -> None:
    np.multiply(step.sigma(x), step.shocks[k], out=move)
    if step.leaps is not None:
        move += step.gamma(x) * step.leaps[k]


def _add(total: Array, factor: float, term: Array) -> None:
    total += term if factor == 1 else factor * term


def _settle(step: _Step, x: Array, ahead: Array) -> None:
    x[:] = ahead


_integrate = euler_scheme(_drift, _shock, _add, _settle)


def _as_function(coefficient: Coefficient, name: str) -> Callable[[Array], Any]:
    if callable(coefficient):
        return coefficient
    if not isinstance(coefficient, int | float | np.number):
        raise TypeError(
            f"{name} must be a number or a NumPy function of the state, got {coefficient!r}."
        )
    return lambda _: coefficient


def simulate(
    drift: Coefficient,
    sigma: Coefficient,
    *,
    n_paths: int,
    n_steps: int,
    T: float = 1.0,
    x0: float | Array = 0.0,
    jumps: Jumps | None = None,
    substeps: int = 10,
    rng: Seed = None,
) -> xr.DataArray:
    """Simulate dX = drift(X) dt + sigma(X) dW by Euler's scheme, which has weak order one.

    Parameters
    ----------
    drift, sigma
        Numbers, or NumPy functions of an array of states. ``sigma`` is σ, not σ².
    n_paths, n_steps
        Each path has ``n_steps + 1`` values, from time 0 to ``T``.
    T
        The length of each path.
    x0
        The start, or one for each path.
    jumps
        Centred jumps to add.
    substeps
        Euler steps between two values.
    rng
        A seed or a NumPy Generator.

    Returns
    -------
    xarray.DataArray
        The paths over (``path``, ``time``).

    Examples
    --------
    >>> simulate(lambda x: -x, 1.0, n_paths=3, n_steps=100, rng=0).shape
    (3, 101)
    """
    check_counts(n_paths=n_paths, n_steps=n_steps, substeps=substeps)
    if not 0 < T < math.inf:
        raise ValueError(f"T must be positive, got {T!r}.")
    if np.shape(x0) not in ((), (n_paths,)):
        raise ValueError(
            f"x0 must be one number or {n_paths}, one for each path; got shape {np.shape(x0)}."
        )
    b, s = _as_function(drift, "drift"), _as_function(sigma, "sigma")
    gamma = _as_function(jumps.gamma if jumps else 0.0, "gamma")
    generator, h = np.random.default_rng(rng), T / n_steps / substeps
    paths = np.empty((n_paths, n_steps + 1))
    paths[:, 0] = x0
    x, scratch = paths[:, 0].copy(), tuple(np.empty((SCRATCH, n_paths)))

    def advance(first: int, stop: int) -> Array:
        shape, values = ((stop - first) * substeps, n_paths), np.empty((n_paths, stop - first))
        shocks = generator.standard_normal(shape) * math.sqrt(h)
        leaps = jumps.draw(h, shape, generator) if jumps else None
        with np.errstate(over="ignore", invalid="ignore"):
            for n in range(stop - first):
                own = slice(n * substeps, (n + 1) * substeps)
                step = _Step(b, s, gamma, shocks[own], None if leaps is None else leaps[own])
                _integrate(step, x, h, substeps, False, scratch)
                values[:, n] = x
        if not np.isfinite(x).all():
            raise ValueError(
                "The paths blew up or left the domain of drift or sigma. Raise substeps, or guard "
                "the function, as in np.sqrt(np.maximum(x, 0))."
            )
        return values

    evolve(advance, paths[:, 1:], max((1 << 17) // (n_paths * substeps), 1))
    times = time_coordinate("time", np.linspace(0, T, n_steps + 1), "1")
    return xr.DataArray(paths, {"path": np.arange(n_paths), "time": times}, ("path", "time"), "X")
