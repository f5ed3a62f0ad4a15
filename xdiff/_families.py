"""Parametric families as users name them: their formulas, in the user's units."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np

from xdiff._types import Array


@dataclass(frozen=True, eq=False)
class Family:
    """A parametric family of your own, for ``model=`` and for `DiffusionResults.test`.

    Parameters
    ----------
    drift, sigma2
        b and σ², in the data's units and per ``time_unit``. Each takes a NumPy array of states,
        and then by name any of the parameters.
    start
        A starting value for each parameter. ``params`` follows its order.

    Examples
    --------
    >>> logistic = Family(
    ...     drift=lambda x, r, capacity: r * x * (1 - x / capacity),
    ...     sigma2=lambda x, sigma: (sigma * x) ** 2,
    ...     start={"r": 1.0, "capacity": 100.0, "sigma": 0.1},
    ... )
    >>> logistic.parameters
    ('r', 'capacity', 'sigma')
    """

    drift: Callable[..., Any]
    sigma2: Callable[..., Any]
    start: Mapping[str, float]

    def __post_init__(self) -> None:
        if not isinstance(self.start, Mapping) or not self.start:
            raise ValueError(
                "start must map each parameter's name to a starting value, such as "
                f"{{'kappa': 1.0}}, got {self.start!r}."
            )
        for name, value in self.start.items():
            if not (isinstance(name, str) and isinstance(value, Real) and math.isfinite(value)):
                raise ValueError(
                    f"start must map names to finite numbers, got {name!r}: {value!r}."
                )
        object.__setattr__(self, "start", {k: float(v) for k, v in self.start.items()})
        taken = {*self._arguments["drift"], *self._arguments["sigma2"]}
        if unused := [name for name in self.start if name not in taken]:
            raise ValueError(f"start has {unused[0]!r}, which neither drift nor sigma2 takes.")

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters."""
        return tuple(self.start)

    @cached_property
    def _arguments(self) -> dict[str, list[str]]:
        """The parameters that each function takes."""
        found = {}
        for curve in ("drift", "sigma2"):
            if not callable(function := getattr(self, curve)):
                raise TypeError(
                    f"{curve} must be a function of x and named parameters, got {function!r}."
                )
            signature = inspect.signature(function)
            takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
            found[curve] = [n for n in self.start if takes_all or n in signature.parameters]
            try:
                signature.bind(0.0, **dict.fromkeys(found[curve]))
            except TypeError as error:
                raise ValueError(
                    f"The family's {curve} must take x and then parameters that start names "
                    f"({', '.join(self.start)}): {error}."
                ) from None
        return found

    def evaluate(self, curve: str, x: Array, params: Array) -> Array:
        """``"sigma2"`` or ``"drift"`` at states (fit, point), for parameters (fit, parameter)."""
        values = np.empty(x.shape)
        for f, own in enumerate(params):
            named = dict(zip(self.start, own, strict=True))
            given = {name: named[name] for name in self._arguments[curve]}
            try:
                with np.errstate(all="ignore"):
                    found = getattr(self, curve)(x[f].copy(), **given)
                    np.copyto(values[f], found)
            except Exception as error:
                at = ", ".join(f"{name}={value:g}" for name, value in given.items())
                raise ValueError(
                    f"The family's {curve} fails at ({at}) with {type(error).__name__}: {error}. "
                    "It must take an array of states, and return a real value for each."
                ) from error
        return values


@dataclass(frozen=True)
class NamedFamily:
    """b = κ(θ − x) or μx, and σ = sigma × x^γ or a quadratic σ²."""

    name: str
    reverts: bool
    #: γ, if it is fixed.
    power: float | Literal["gamma", "quadratic"]

    @property
    def parameters(self) -> tuple[str, ...]:
        of_noise = {"gamma": ("sigma", "gamma"), "quadratic": ("c0", "c1", "c2")}
        of_drift = ("kappa", "theta") if self.reverts else ("mu",)
        return of_drift + of_noise.get(str(self.power), ("sigma",))

    def admits(self, lowest: Array) -> Array:
        """Whether paths can reach each value. Without a pull, they never reach zero."""
        if self.power in (0, "quadratic"):
            return np.ones(lowest.shape, bool)
        return lowest >= 0 if self.reverts else lowest > 0

    def evaluate(self, curve: str, x: Array, params: Array) -> Array:
        """As `Family.evaluate`. σ² is zero where paths cannot go."""
        p = dict(zip(self.parameters, params.T[..., None], strict=True))
        if curve == "drift":
            return p["kappa"] * (p["theta"] - x) if self.reverts else p["mu"] * x
        if self.power == "quadratic":
            return np.maximum(p["c0"] + (p["c1"] + p["c2"] * x) * x, 0)
        with np.errstate(divide="ignore"):
            return (p["sigma"] * np.maximum(x, 0) ** p.get("gamma", self.power)) ** 2


_OU = NamedFamily("ou", True, 0)
FAMILIES = {
    "ou": _OU,
    "vasicek": _OU,
    "cir": NamedFamily("cir", True, 0.5),
    "ckls": NamedFamily("ckls", True, "gamma"),
    "gbm": NamedFamily("gbm", False, 1),
    "cam": NamedFamily("cam", True, "quadratic"),
}
AnyFamily = Family | NamedFamily


def family_of(given: Any) -> AnyFamily | None:
    """The family that a user gave or named, if it is one."""
    if isinstance(given, str):
        return FAMILIES.get(given.lower())
    return given if isinstance(given, Family) else None
