"""The parameters of a fit with their errors: coefficients, or those of a family."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import xarray as xr

from xdiff._arrays import diagonal
from xdiff._results import linear_params
from xdiff._results.covariance import joint_covariance
from xdiff._results.estimates import curve_of
from xdiff._results.linear_params import LinearParams, is_constant_linear
from xdiff._results.model import Model, succeeded
from xdiff._types import Array


def _terms(model: Model) -> dict[str, int]:
    """Per curve, the most coefficients that any fit has."""
    return {
        name: curve_of(model, name).terms(int(model.records[f"{name}_K_hat"].max()) or 1)
        for name in model.method.curves
    }


def _of_terms(model: Model, field: str) -> list[Array]:
    """A field of each block of the equation, as (fit, curve, column, ...)."""
    assert model.structure is not None
    return [model.flat[f"{block}_{field}"] for block in model.structure.blocks]


def _of_linear(model: Model, part: Callable[[LinearParams], Array]) -> Array:
    good = succeeded(model.flat)
    found = part(LinearParams.of(model, model.flat[good]))
    values = np.full((good.size, *found.shape[1:]), np.nan)
    values[good] = found
    return values


def _labels(model: Model) -> list[str]:
    if model.about.family:
        return model.about.parameters
    if is_constant_linear(model):
        return linear_params.labels(model)
    if model.several:
        pairs = [", ".join(pair) for pair in combinations(model.names, 2)]
        curves = {"drift": model.names, "variance": model.names, "correlation": pairs}
        return [
            f"{block}[{curve}][{j}]"
            for (block, own), theta in zip(curves.items(), _of_terms(model, "terms"), strict=True)
            for curve in own
            for j in range(theta.shape[-1])
        ]
    return [f"{name}[{j}]" for name, count in _terms(model).items() for j in range(count)]


def params(model: Model) -> xr.DataArray:
    values = [model.flat[f"{name}_params"][:, :m] for name, m in _terms(model).items()]
    if model.about.family:
        values = [model.flat["family_params"]]
    if model.several:
        values = [theta.reshape(len(theta), -1) for theta in _of_terms(model, "terms")]
    if is_constant_linear(model):
        values = [_of_linear(model, LinearParams.values)]
    return model.array(
        model.variable(np.concatenate(values, 1), "param"), "params", param=_labels(model)
    )


def bse(model: Model) -> xr.DataArray:
    blocks = [(model.flat[f"{name}_cov"], m) for name, m in _terms(model).items()]
    if model.about.family:
        blocks = [(model.flat["family_cov"], len(model.about.parameters))]
    variances = [
        (block if block.ndim == 2 else np.einsum("fii->fi", block))[:, :m] for block, m in blocks
    ]
    if model.several:
        variances = [diagonal(cov).reshape(len(cov), -1) for cov in _of_terms(model, "terms_cov")]
    if is_constant_linear(model):
        variances = [_of_linear(model, LinearParams.variances)]
    errors = np.sqrt(np.maximum(np.concatenate(variances, 1), 0))
    return model.array(model.variable(errors, "param"), "bse", param=_labels(model))


def cov_params(model: Model) -> xr.DataArray:
    if model.several and not is_constant_linear(model):
        raise ValueError(
            "cov_params() is for one variable, or for model='linear' without covariates: other "
            "fits keep no covariance between their curves. Use bse, or the bands of predict() and "
            "linearize()."
        )
    labels, good = _labels(model), succeeded(model.flat)
    joint = np.full((good.size, len(labels), len(labels)), np.nan)
    own = model.flat[good]
    if model.about.family:
        joint[good] = own["family_cov"]
    elif is_constant_linear(model):
        joint[good] = LinearParams.of(model, own).covariance()
    else:
        joint[good] = joint_covariance(own, _terms(model))
    return model.array(
        model.variable(joint, "param", "param_"), "cov_params", param=labels, param_=labels
    )
