"""Coefficients, selection, jumps and diagnostics as labelled tables."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from xdiff._arrays import diagonal
from xdiff._methods.records import TESTS
from xdiff._methods.settings import Likelihood
from xdiff._paths.units import difference_attrs
from xdiff._results import linear_params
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


def square_root(covariance: Array) -> tuple[Array, Array]:
    """R with R Rᵀ = covariance, and its pseudo-inverse, whatever the scales of the variables."""
    scale = np.sqrt(np.maximum(np.einsum("...ii->...i", covariance), 1e-300))[..., None]
    values, vectors = np.linalg.eigh(covariance / scale / scale.mT)
    roots = np.sqrt(np.maximum(values, 0))[..., None, :]
    inverse = np.where(roots > 1e-6, 1 / np.maximum(roots, 1e-6), 0)
    return scale * (vectors * roots) @ vectors.mT, (vectors * inverse) @ vectors.mT / scale.mT


def joint_covariance(records: Array, terms: dict[str, int]) -> Array:
    """The covariance of all coefficients of fits that succeeded."""
    size, start = sum(terms.values()), 0
    joint = np.zeros((len(records), size, size))
    for name, m in terms.items():
        block = records[f"{name}_cov"]
        own = block[:, :m, :m] if block.ndim == 3 else block[:, :m, None] * np.eye(m)
        joint[:, start : start + m, start : start + m], start = own, start + m
    across = "cross_cov" if "sigma2" in terms else "posterior_cross_cov"
    if len(terms) == 2 and across in (records.dtype.names or ()):
        # The blocks come from different mixtures, so a canonical correlation may pass 1. Trim it.
        m = next(iter(terms.values()))
        (left, unleft), (right, unright) = (
            square_root(joint[:, :m, :m]),
            square_root(joint[:, m:, m:]),
        )
        u, correlations, v = np.linalg.svd(
            unleft @ records[across][:, :m, : size - m] @ unright.mT, full_matrices=False
        )
        joint[:, :m, m:] = left @ (u * np.minimum(correlations, 0.999)[:, None]) @ v @ right.mT
        joint[:, m:, :m] = joint[:, :m, m:].mT
    return (joint + joint.mT) / 2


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


def selection(model: Model, name: str) -> xr.Dataset:
    if model.several:
        raise ValueError(
            "A fit of several variables selects no size K: it weighs terms, which summary() lists."
        )
    contrast, penalty = model.flat[f"{name}_contrasts"], model.flat[f"{name}_penalties"]
    columns = {"contrast": contrast, "penalty": penalty, "criterion": contrast + penalty}
    variables = {key: model.variable(values.copy(), "K") for key, values in columns.items()}
    return model.dataset(variables, K=model.about.candidates[name]).assign_attrs(estimate=name)


def correction(model: Model, field: str, otherwise: float) -> Array:
    """A field that only the likelihood method has, and of jumps only for one variable."""
    if isinstance(model.method, Likelihood) and not (model.several and field.startswith("jump")):
        return model.flat[field].copy()
    return np.where(succeeded(model.flat), otherwise, np.nan)


def noise_std(model: Model) -> Any:
    values, (dims, units, coords) = correction(model, "noise_std", 0), model.layout("noise_std")
    if not model.several:
        return model.scalar_or_array(values, "noise_std", **units)
    return model.array(model.variable(values, *dims, **units), "noise_std", **coords)


def jumps(model: Model) -> xr.Dataset:
    size = difference_attrs(model.units(1, 0))
    return model.dataset(
        {
            "rate": model.variable(
                correction(model, "jump_rate", 0),
                long_name="rate of jumps",
                units=model.units(0, -1),
            ),
            "size_std": model.variable(
                correction(model, "jump_size_std", 0),
                long_name="root mean square size of a jump",
                **size,
            ),
            "size_mean": model.variable(
                correction(model, "jump_size_mean", 0), long_name="mean size of a jump", **size
            ),
            "pvalue": model.variable(
                correction(model, "jump_pvalue", np.nan), long_name="p-value of the test for jumps"
            ),
        }
    )


def diagnostics(model: Model) -> xr.Dataset:
    columns = {
        name: model.flat[name].astype(bool if name == "passed" else float)
        for name in ("statistic", "pvalue", "passed")
    }
    return model.dataset(
        {key: model.variable(values, "test") for key, values in columns.items()}, test=list(TESTS)
    )
