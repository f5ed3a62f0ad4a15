"""The zeros of a drift vector, or of an angle's drift, by Newton's method."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xdiff._methods.likelihood.mixture import Mixture
from xdiff._paths.units import level_units
from xdiff._results.estimates import Z95
from xdiff._results.fitted import Fitted
from xdiff._results.linearization import drift_errors, jacobian, modes
from xdiff._results.model import Model
from xdiff._types import Array

#: Starts of the search. With more than _FEW variables the drift is nearly linear, and needs few.
_STARTS, _FEW = 48, 4
_ITERATIONS = 30
#: In standard deviations of the data: the longest step, the half width of a difference, and the
#: distance within which two zeros are one.
_LONGEST, _NUDGE, _SAME = 0.5, 0.05, 0.02
#: A zero is found when the next step would be shorter than this; a draw's, than the second.
_FOUND, _DRAW_FOUND = 1e-5, 0.02


@dataclass(frozen=True)
class _Field:
    """One fit's drift over standard states (point, variable), averaged over its covariates."""

    fitted: Fitted
    #: The standard deviation of each standard state.
    spread: Array

    def design(self, x: Array) -> Array:
        fitted, d = self.fitted, x.shape[-1]
        u = np.zeros((1, x.size // d, len(fitted.frame.inputs)))
        u[0, :, :d] = x.reshape(-1, d)
        given = np.arange(u.shape[-1]) < d
        mixture = Mixture.of(fitted.equation, fitted.frame, fitted.sample, u, given)
        return mixture.design("drift").reshape(*x.shape[:-1], -1)

    def slopes(self, x: Array) -> Array:
        """The design's derivatives, (point, variable, column)."""
        nudges = np.diag(_NUDGE * self.spread)
        change = self.design(x[:, None] + nudges) - self.design(x[:, None] - nudges)
        return change / (2 * _NUDGE * self.spread[:, None])

    def settle(self, x: Array, theta: Array, slopes: Array | None = None) -> tuple[Array, Array]:
        """Where Newton's steps end, and the length of the last. θ is (point or 1, curve, column).

        Given ``slopes`` are kept throughout, which is cheaper for a start that is near.
        """
        for _ in range(_ITERATIONS):
            inverse = np.linalg.pinv(theta @ (self.slopes(x) if slopes is None else slopes).mT)
            step = -(inverse @ theta @ self.design(x)[..., None])[..., 0]
            length = np.abs(step / self.spread).max(1)
            x = x + step / np.maximum(length / _LONGEST, 1)[:, None]
            if length.max() < _FOUND:
                break
        # Where the drift is flat there is no step, and no zero either.
        return x, np.where(np.abs(np.linalg.slogdet(inverse).sign) > 0, length, np.inf)


def _zeros(field: _Field, ranges: Array) -> Array:
    """The distinct zeros (point, variable) within standard ranges (variable, 2), in order."""
    fitted, d = field.fitted, len(ranges)
    angle, sample = fitted.frame.inputs.period is not None, fitted.sample[0, :, :d]
    count = 2 if fitted.frame.inputs.linear or d > _FEW else _STARTS
    picked = sample[np.linspace(0, len(sample) - 1, count).astype(int)]
    # Paths avoid an unstable point, so some starts lie between the data's states.
    starts = np.r_[picked, (picked + sample.mean(0)) / 2, sample.mean(0, keepdims=True)]
    x, length = field.settle(np.linspace([0], [1], _STARTS) if angle else starts, fitted.theta[0])
    x = (x - ranges[:, 0]) % 1 + ranges[:, 0] if angle else x
    x = x[(length < _FOUND) & ((x >= ranges[:, 0]) & (x <= ranges[:, 1])).all(1)]
    apart = x[:, None] - x
    apart = apart - np.rint(apart) if angle else apart
    x = x[~np.tril(np.abs(apart / field.spread).max(-1) < _SAME, -1).any(1)]
    return x[np.argsort(x[:, 0])]


def _describe(model: Model, record: Array) -> dict[str, Array]:
    """Each quantity of one fit's zeros, with the point as its first axis."""
    fitted, d = Fitted.of(model, record), len(model.names)
    field = _Field(fitted, fitted.sample[0, :, :d].std(0) + 1e-9)
    centre, scale = fitted.frame.centre[0, :d], fitted.state_scale[0]
    x = _zeros(field, (record["state_range"][0] - centre[:, None]) / scale[:, None])
    if not len(x):
        return {}
    slopes, theta = field.slopes(x), fitted.theta[0] + drift_errors(record, fitted)[0]
    bounds, share = [], []
    for own, slope in zip(x, slopes, strict=True):
        drawn, length = field.settle(np.tile(own, (len(theta), 1)), theta, slope)
        # A draw has this zero if it is nearer to it than to another, and of the same kind.
        nearest = np.abs((drawn[:, None] - x) / field.spread).max(-1).argmin(1)
        signs = np.linalg.slogdet(theta @ slope.T).sign
        has = (length < _DRAW_FOUND) & (x[nearest] == own).all(1) & (signs == signs[0])
        bounds.append(np.quantile(np.r_[drawn[has], [own]], [0.025, 0.975], axis=0))
        share.append(has.mean())
    lower, upper = centre + scale * np.swapaxes(bounds, 0, 1)

    if model.several:
        bands = {name: band[:, 0] for name, band in modes(record, fitted, slopes[None]).items()}
        rate, low, high = bands["restoring_rate"][..., 0]
    else:
        slope, stderr = (each[0, :, 0, 0] for each in jacobian(fitted, slopes[None]))
        bands, (rate, low, high) = {}, -slope + Z95 * stderr * np.array([[0], [-1], [1]])
    slowest, fastest = np.where(rate > 0, [low, high], [-high, -low]).clip(0)
    with np.errstate(divide="ignore"):
        bands["relaxation_time"] = 1 / np.abs([rate, fastest, slowest])
    found = {"state": centre + scale * x, "lower": lower, "upper": upper}
    for name, band in bands.items():
        found |= dict(zip((name, f"{name}_lower", f"{name}_upper"), band, strict=True))
    return found | {"stable": rate > 0, "probability": np.array(share)}


def fixed_points(model: Model) -> xr.Dataset:
    found = {i: _describe(model, record) for i, record in model.fitted()}
    count, d = max(len(own.get("state", ())) for own in found.values()), len(model.names)
    variables: dict[str, xr.Variable] = {}
    coords: dict[str, xr.Variable] = {}
    labels: dict[str, xr.Variable]

    def padded(name: str, dims: tuple[str, ...], attrs: dict[str, str]) -> xr.Variable:
        shape = (model.flat.size, count, *[d] * len(dims))
        table = np.full(shape, False if name == "stable" else np.nan)
        for i, own in found.items():
            if own:
                table[i, : len(own[name])] = own[name].reshape(-1, *shape[2:])
        return model.variable(table, "point", *dims, **attrs)

    dims, state = model.variable_dims[: model.several], model.about.state_dim
    units = {level_units(each["units"]) for each in model.about.variables}
    for name in ("state", "lower", "upper"):
        attrs = {"units": min(units)} if len(units) == 1 else {}
        variables[state if name == "state" else name] = padded(name, dims, attrs)
    for j, dim in enumerate(model.state_dims if model.several else ()):
        own = variables[state][..., j]
        coords[dim] = xr.Variable(own.dims, own.values, model.state_attrs(j))
    for name in ("relaxation_time", *(("jacobian", "restoring_rate", "period") * model.several)):
        dims, attrs, labels = (), {"units": model.units(0, 1)}, {}
        if name != "relaxation_time":
            dims, attrs, labels = model.layout(name)
        coords |= labels
        own_name = model.free(name, new=False)
        variables |= {
            own_name + end: padded(name + end, dims, attrs) for end in ("", "_lower", "_upper")
        }
    variables["stable"] = padded("stable", (), {})
    variables["probability"] = padded(
        "probability", (), {"long_name": "probability that this point exists"}
    )
    return model.dataset(variables, **coords)
