"""From ``covariates=``, ``model=`` and ``period=`` to the inputs of a model, or a clear refusal."""

import math
from collections.abc import Hashable
from numbers import Integral, Real
from typing import Any

import numpy as np

from xdiff._families import FAMILIES, AnyFamily, family_of
from xdiff._methods.base import Method
from xdiff._methods.settings import Likelihood
from xdiff._moments.inputs import Inputs
from xdiff._moments.sentinels import Extremes
from xdiff._paths import Paths
from xdiff._paths.covariates import Covariate, clocks_of
from xdiff._types import Array

#: Without bins each increment is a row in memory. Rows times the variables squared stay under this.
_MOST_ENTRIES = 10**8
#: Memory adds four inputs for each variable.
_MOST_REMEMBERING = 6


def driver_names(covariates: Any) -> list[Hashable]:
    """The names under which drivers may stand among the data's own variables."""
    items = covariates if isinstance(covariates, list | tuple) else [covariates]
    names = [item if isinstance(item, str) else getattr(item, "name", None) for item in items]
    # A column named "season" or "hour" says what the covariate says, and is no state either.
    return [name for name in names if name not in (None, "time", "memory")]


def refuse_sentinels(drivers: dict[str, Any], paths: Paths) -> None:
    """Raise if a driver's least or greatest value is a customary code, far from the others.

    Other values may recur far from the rest: a driver can mark events. A lazy field over cells is
    not read for this.
    """
    axes = len(paths.cell_shape)
    for name, values in drivers.items():
        if not isinstance(values, np.ndarray) and max(values.shape[:axes], default=1) > 1:
            continue
        series = values.reshape(math.prod(values.shape[:axes]), -1)
        ends = _range_where(series, ~np.isnan(series))
        others = _range_where(series, (series > ends[:, :1]) & (series < ends[:, 1:]))
        code = np.fmax.reduce(Extremes(ends[None]).sentinels(others[None]))
        if not np.isnan(code):
            raise ValueError(
                f"The driver {name!r} has the value {code:g}, which lies far from all others and "
                "looks like an undeclared missing-value sentinel. Replace it with NaN."
            )


def _range_where(series: Any, kept: Any) -> Array:
    """The least and the greatest of the kept values, (series, 2)."""
    low, high = np.where(kept, series, np.inf).min(1), np.where(kept, series, -np.inf).max(1)
    return np.asarray(np.stack([low, high], -1))


def turn_of(units: str) -> float | None:
    """The length of a turn, if these are the units of an angle."""
    word = units.lower().strip()
    if word in ("rad", "radian", "radians"):
        return 2 * math.pi
    words = word.replace("_", " ").split()
    angular = words[:1] in (["degree"], ["degrees"], ["deg"], ["°"], ["degreee"], ["degreese"])
    return (
        360.0 if angular and words[1:] in ([], ["east"], ["e"], ["true"], ["t"], ["west"]) else None
    )


def refuse_for_papers(method: Method, paths: Paths, given: dict[str, Any]) -> None:
    if isinstance(method, Likelihood):
        return
    asked = [
        f"{name}=" for name in ("covariates", "model", "period") if given.get(name) is not None
    ]
    if asked or paths.several:
        raise ValueError(
            f"{type(method).__name__} fits one variable as its paper does, and cannot take "
            f"{asked[0] if asked else 'several variables'}. Use method='likelihood'."
        )


def _is_linear(model: Any) -> bool:
    return isinstance(model, str) and model.lower() == "linear"


def checked_family(paths: Paths, given: dict[str, Any]) -> AnyFamily | None:
    """The family that ``model=`` asks for; None for free curves and for ``"linear"``."""
    model, covariates = given.get("model"), given.get("covariates")
    if model is None or _is_linear(model):
        return None
    if (family := family_of(model)) is None:
        raise ValueError(
            f"model={model!r} is unknown. Choose among {', '.join(map(repr, FAMILIES))} and "
            "'linear', or give an xdiff.Family."
        )
    if paths.several:
        raise ValueError(
            f"A family describes one variable, and there are {len(paths.components)}. Pick one, or "
            "use model='linear'."
        )
    if covariates is not None and (not isinstance(covariates, list | tuple) or covariates):
        raise ValueError(
            "A family has constant parameters, and takes no covariates. Leave one of the two out, "
            "fit each group with by=, or use model='linear'."
        )
    return family


def inputs_of(paths: Paths, covariates: tuple[Covariate, ...], given: dict[str, Any]) -> Inputs:
    period, d = given.get("period"), len(paths.components)
    if period is not None and (
        isinstance(period, bool) or not isinstance(period, Real) or not 0 < float(period) < math.inf
    ):
        raise ValueError(f"period must be a positive number, such as 360, got {period!r}.")
    if period is not None and (paths.several or given.get("model") is not None):
        raise ValueError(
            "An angle is fitted alone and with free curves. Fit its sine and cosine as two "
            "variables, or leave model= out."
        )
    if paths.several:
        _check_several(given)
    indirect = True in (given.get("noise"), given.get("averaged"))
    indirect |= given.get("averaged") is not False and any(v.declared_mean for v in paths.variables)
    inputs = Inputs(
        d,
        tuple(covariate.kind for covariate in covariates),
        None if period is None else float(period),
        _is_linear(given.get("model")),
        not indirect,
        clocks_of(covariates, paths),
        paths.size,
    )
    _check_size(inputs)
    return inputs


def _check_several(given: dict[str, Any]) -> None:
    for name in ("K", "interval"):
        if given.get(name) is not None:
            raise ValueError(
                f"{name}= describes the curves of one variable. Leave it out for several."
            )
    if given.get("x") is not None and not isinstance(given["x"], Integral):
        raise ValueError("With several variables, x= is a count of states. Use predict for others.")
    if given.get("jumps") is True:
        raise ValueError(
            "Jumps are fitted for one variable only. With several, they count as noise."
        )


def _check_size(inputs: Inputs) -> None:
    if inputs.remembers and inputs.variables > _MOST_REMEMBERING:
        raise ValueError(
            f"The covariate 'memory' serves up to {_MOST_REMEMBERING} variables, and there are "
            f"{inputs.variables}. Project them on a few modes first."
        )
    most = _MOST_ENTRIES // (2 * (inputs.variables**2 + 4 * len(inputs)))
    if not (inputs.binned or inputs.crossed) and inputs.size > most:
        raise ValueError(
            f"A model of {len(inputs)} inputs can be fitted to {most:,} observations, and there "
            f"are {inputs.size:,}. Fit a part of the record, fewer variables, or model='linear'."
        )
