"""`DiffusionResults.test`: tests of hypotheses from what a fit has stored, without its data."""

from typing import Any

import numpy as np
import xarray as xr

from xdiff._families import FAMILIES, family_of
from xdiff._methods.likelihood.hypotheses import HYPOTHESES
from xdiff._methods.settings import Likelihood
from xdiff._results.family_test import test_family
from xdiff._results.model import Model, succeeded
from xdiff._results.pull import sampling
from xdiff._results.unit_root import walk_pvalue
from xdiff._types import Array


def test(model: Model, hypothesis: Any) -> xr.Dataset:
    _check_fit(model)
    good = succeeded(model.flat)
    records, found = model.flat[good], np.full((2, good.size), np.nan)
    stored = [*HYPOTHESES, *(covariate.keyword for covariate in model.covariates)]
    if isinstance(hypothesis, str) and hypothesis not in (*stored, *FAMILIES):
        # A covariate also goes by the name of its dimension.
        hypothesis = {each.name: each.keyword for each in model.covariates}.get(
            hypothesis, hypothesis
        )
    if isinstance(hypothesis, str) and hypothesis in stored:
        found[:, good] = _stored(model, records, hypothesis, stored.index(hypothesis))
    elif (family := family_of(hypothesis)) is not None:
        _require_line(model, "A family")
        found[:, good] = test_family(records, family, model.remembers)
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
    if model.several or model.period is not None:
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
        return statistic, walk_pvalue(-statistic, sampling(records)[1])
    if hypothesis == "linear_drift" and not model.several:
        _require_line(model, "A linear drift")
    if np.isnan(pvalue).all():
        raise ValueError(
            f"This fit has no terms that {hypothesis!r} leaves out, so it cannot test that. Fit "
            "without model='linear', or with fewer variables."
        )
    return statistic, pvalue
