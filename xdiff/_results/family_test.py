"""The test of a family, from the stored responses of σ² and b in bins of the state.

The family's nearest member is set against a few further orders of each curve: by the score for b,
and by the ratio of Gamma likelihoods for σ², whose responses are skewed. Simes' rule joins the two.
Rows run over the bins of σ² and then those of b, in units of their standard errors.
"""

import numpy as np
from scipy import special

from xdiff._arrays import ratio
from xdiff._errors import CAUSES, Status
from xdiff._families import AnyFamily
from xdiff._methods.likelihood.forms import Responses, form_of, regress
from xdiff._methods.likelihood.hypotheses import combined
from xdiff._methods.records import BINS
from xdiff._results.pull import sampling
from xdiff._results.unit_root import t_law
from xdiff._types import Array

#: The further orders of each curve, and the steps of Fisher scoring that fit those of σ².
_FURTHER, _SCORING_STEPS = 2, 10
#: They are polynomials in the normal score of each bin, on which no far state has much leverage.
_SCORES = special.ndtri((np.arange(BINS) + 0.5) / BINS)
_OF_SIGMA2, _OF_DRIFT = slice(0, BINS), slice(BINS, None)


def test_family(records: Array, family: AnyFamily, remembers: bool) -> tuple[Array, Array]:
    """The statistics and p-values. A fit whose data lie outside the family's domain has NaN."""
    responses = Responses.of(records)
    with np.errstate(all="ignore"):
        form = form_of(family, responses)
        c = form.nearest(responses)
        inside = form.admits(c, records["lowest_value"])
        if not inside.any():
            raise ValueError(CAUSES[Status.OUTSIDE_FAMILY])
        whitened = responses.whitened(form, np.where(inside[:, None], c, c[inside][0]))
        residuals, jacobian = (np.nan_to_num(a.T * inside, posinf=0, neginf=0).T for a in whitened)
    own = _span(jacobian / (np.linalg.norm(jacobian, axis=1, keepdims=True) + 1e-300))

    # Volatile spells reach far states on both sides, but leave the mean state where it is. So only
    # a tilt of σ² along the state itself can be told from them.
    root, x = np.sqrt(responses.sigma2.weight), responses.sigma2.x
    along, further = (x - x.mean(1, keepdims=True), 1) if remembers else (_SCORES, _FURTHER)
    directions = _further(own, _OF_SIGMA2, root, along, further)
    wider = _span(np.concatenate([own, directions], -1)[:, _OF_SIGMA2])
    of_sigma2 = _likelihood_ratio(residuals[:, _OF_SIGMA2], root, wider)

    directions = _further(own, _OF_DRIFT, np.sqrt(responses.drift.weight), _SCORES, _FURTHER)
    z = (residuals[:, None] @ directions)[:, 0]
    seeming = _seeming_pull(z, directions[:, _OF_DRIFT], sampling(records)[1])
    z -= (_count(own, _OF_DRIFT) < 2)[:, None] * seeming

    chi2 = np.c_[of_sigma2, (z**2).sum(1)]
    statistic, pvalue = combined(np.array([chi2, np.add(0 * chi2, [further, _FURTHER])]))
    return np.where(inside, statistic, np.nan), np.where(inside, pvalue, np.nan)


def _span(columns: Array) -> Array:
    """An orthonormal basis of columns whose length is at most about 1, padded with zeros."""
    basis, values, _ = np.linalg.svd(columns, full_matrices=False)
    return basis * (values > 1e-6)[:, None]


def _count(own: Array, rows: slice) -> Array:
    """How many of the family's parameters belong to a curve: the sum of its rows' leverages."""
    return np.rint((own[:, rows] ** 2).sum((1, 2)))


def _further(own: Array, rows: slice, root: Array, along: Array, further: int) -> Array:
    """The low-order changes of one curve that the family's ``own`` can least follow.

    They are orthonormal, as (fit, row, direction), and at right angles to the family's.
    """
    count = _count(own, rows) + further
    orders = np.arange(int(count.max()))
    functions = np.zeros((*own.shape[:2], len(orders)))
    functions[:, rows] = np.linalg.qr(root[..., None] * along[..., None] ** orders)[0]
    functions *= orders < count[:, None, None]
    left = functions - own @ (own.mT @ functions)
    return np.linalg.svd(left, full_matrices=False)[0][..., :further]


def _likelihood_ratio(residuals: Array, root: Array, directions: Array) -> Array:
    """The fall in Gamma deviance when log σ² may move along the directions.

    Heavy tails can scatter the bins by more than their weights say. It is divided by that scatter.
    """
    seen, weight = 1 + ratio(residuals, root), root**2
    design, eta = ratio(directions, root[..., None]), np.zeros(root.shape)
    for _ in range(_SCORING_STEPS):
        step = (design @ regress(design, seen * np.exp(-eta) - 1, weight)[..., None])[..., 0]
        eta += step / np.maximum(np.abs(step).max(1, keepdims=True), 1)
    left = seen * np.exp(-eta)
    df = np.count_nonzero(weight, axis=1) - directions.any(1).sum(1)
    scatter = ratio((weight * (left - 1) ** 2).sum(1), df.clip(0))
    return 2 * (weight * (seen - left - eta)).sum(1).clip(0) / np.maximum(scatter, 1)


def _seeming_pull(z: Array, directions: Array, n_paths: Array) -> Array:
    """The part of the scores z that a random walk's seeming pull to its middle may account for.

    A drift without both a rate and a level of its own, such as μx, cannot take that up.
    """
    inward = -_SCORES @ directions
    inward /= np.linalg.norm(inward, axis=1, keepdims=True) + 1e-300
    return inward * (z * inward).sum(1).clip(0, t_law(0.0, n_paths)[0])[:, None]
