"""`DiffusionResults.test`: tests of hypotheses from what a fit has stored, without its data."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from xdiff._errors import CAUSES, Status
from xdiff._families import FAMILIES, AnyFamily, NamedFamily, family_of
from xdiff._methods.likelihood.forms import Responses, form_of
from xdiff._methods.likelihood.hypotheses import HYPOTHESES, combined
from xdiff._methods.settings import Likelihood
from xdiff._results.model import Model, succeeded
from xdiff._results.pull import sampling
from xdiff._results.unit_root import t_law
from xdiff._types import Array

#: A family is tested against this many further orders of each curve.
_FURTHER = 2


def test(model: Model, hypothesis: Any) -> xr.Dataset:
    _check_fit(model)
    good = succeeded(model.flat)
    records, found = model.flat[good], np.full((2, good.size), np.nan)
    stored = [*HYPOTHESES, *(covariate.keyword for covariate in model.covariates)]
    if isinstance(hypothesis, str) and hypothesis in stored:
        found[:, good] = _stored(model, records, hypothesis, stored.index(hypothesis))
    elif (family := family_of(hypothesis)) is not None:
        _require_line(model, "A family")
        found[:, good] = _of_family(records, family)
    else:
        raise ValueError(
            f"Cannot test {hypothesis!r}. The hypotheses of this fit are "
            f"{', '.join(map(repr, stored))}, and the families {', '.join(map(repr, FAMILIES))} "
            "or an xdiff.Family. To test a covariate, fit with it first."
        )
    variables = {
        "statistic": model.variable(found[0], long_name="test statistic"),
        "pvalue": model.variable(found[1], long_name="p-value"),
    }
    if model.dims:
        variables["qvalue"] = model.variable(qvalues(found[1]), long_name="false discovery rate")
    label = hypothesis if isinstance(hypothesis, str) else "own family"
    return model.dataset(variables).assign_attrs(hypothesis=label)


def qvalues(pvalues: Array) -> Array:
    """Benjamini and Hochberg's adjustment, among the fits that have a p-value."""
    from scipy.stats import false_discovery_control

    found, tested = pvalues.copy(), ~np.isnan(pvalues)
    found[tested] = false_discovery_control(pvalues[tested])
    return found


def _check_fit(model: Model) -> None:
    if not isinstance(model.method, Likelihood):
        raise ValueError(
            f"test() needs a likelihood fit, and this one is by {type(model.method).__name__}. Use "
            "method='likelihood'."
        )
    if np.isnan(model.flat["hypothesis_statistic"]).all():
        raise ValueError(
            "This fit comes from a file of format 1, which holds no tests. Fit the data again."
        )


def _require_line(model: Model, subject: str) -> None:
    if model.several or (model.structure and model.structure.inputs.period is not None):
        raise ValueError(
            f"{subject} can be tested for one variable on a line, and this fit is of "
            f"{'several variables' if model.several else 'an angle'}."
        )


def _stored(model: Model, records: Array, hypothesis: str, k: int) -> tuple[Array, Array]:
    statistic, pvalue = records["hypothesis_statistic"][:, k], records["hypothesis_pvalue"][:, k]
    if hypothesis == "random_walk":
        _require_line(model, "A random walk")
        if any(covariate.kind == "time" for covariate in model.covariates):
            raise ValueError(
                "With the covariate 'time', a mean that moves can pass for any random walk. Test "
                "a fit without it."
            )
        mean, spread = t_law(0.0, sampling(records)[1])
        return statistic, special.ndtr((statistic + mean) / spread)
    if hypothesis == "linear_drift" and not model.several:
        _require_line(model, "A linear drift")
    if np.isnan(pvalue).all():
        raise ValueError(
            f"This fit has no terms that {hypothesis!r} leaves out, so it cannot test that. Fit "
            "without model='linear', or with fewer variables."
        )
    return statistic, pvalue


def _of_family(records: Array, family: AnyFamily) -> tuple[Array, Array]:
    """The score test of the family's nearest member against further orders of each curve.

    On a grid, a cell whose data lie outside the family's domain has no test.
    """
    responses = Responses.of(records)
    with np.errstate(all="ignore"):
        form = form_of(family, responses)
        c = form.nearest(responses)
        inside = ~np.isnan(c[:, 0])
        if isinstance(family, NamedFamily):
            inside &= family.admits(records["lowest_value"])
        if not inside.any():
            raise ValueError(CAUSES[Status.OUTSIDE_FAMILY])
        residuals, jacobian = responses.whitened(form, np.where(inside[:, None], c, c[inside][0]))
    residuals, jacobian = (
        np.nan_to_num(a.T * inside, posinf=0, neginf=0).T for a in (residuals, jacobian)
    )
    own = _span(jacobian)
    bins, tests = residuals.shape[1] // 2, []
    for k, response in enumerate(responses):
        rows, root = slice(k * bins, (k + 1) * bins), np.sqrt(response.weight)
        count = np.rint((own[:, rows] ** 2).sum((1, 2)))
        directions = _further(own, rows, root, count)
        z = (residuals[:, None] @ directions)[:, 0]
        if response is responses.drift:
            z -= (count < 2)[:, None] * _seeming_pull(z, directions[:, rows], sampling(records)[1])
        tests.append([(z**2).sum(1), _FURTHER + 0 * count])
    statistic, pvalue = combined(np.stack(tests, -1))
    return np.where(inside, statistic, np.nan), np.where(inside, pvalue, np.nan)


def _span(columns: Array) -> Array:
    """An orthonormal basis (fit, row, column), with zeros for columns that add nothing."""
    norms = np.linalg.norm(columns, axis=1, keepdims=True) + 1e-300
    basis, values, _ = np.linalg.svd(columns / norms, full_matrices=False)
    return basis * (values > 1e-7)[:, None]


def _scores(bins: int) -> Array:
    """The normal score of each bin, on which no far state has much leverage."""
    return special.ndtri((np.arange(bins) + 0.5) / bins)


def _further(own: Array, rows: slice, root: Array, count: Array) -> Array:
    """The low-order changes of one curve that the family can least follow, (fit, row, direction).

    The family's own changes are ``own``, and ``count`` of them belong to this curve.
    """
    orders = np.arange(int(count.max()) + _FURTHER)
    functions = np.zeros((*own.shape[:2], len(orders)))
    functions[:, rows] = np.linalg.qr(root[..., None] * _scores(root.shape[1])[:, None] ** orders)[
        0
    ]
    functions *= orders < count[:, None, None] + _FURTHER
    left = functions - own @ (own.mT @ functions)
    return np.linalg.svd(left, full_matrices=False)[0][..., :_FURTHER]


def _seeming_pull(z: Array, directions: Array, n_paths: Array) -> Array:
    """The part of the scores z that a random walk's seeming pull to its middle may account for.

    A drift without both a rate and a level of its own, such as μx, cannot take that up.
    """
    inward = -_scores(directions.shape[1]) @ directions
    inward /= np.linalg.norm(inward, axis=1, keepdims=True) + 1e-300
    return inward * (z * inward).sum(1).clip(0, t_law(0.0, n_paths)[0])[:, None]
