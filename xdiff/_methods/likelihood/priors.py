"""The priors on a curve of one input: polynomials, smooth kernels and local features."""

from functools import cache

import numpy as np

from xdiff._arrays import ratio
from xdiff._methods.likelihood.averaging import Priors, System, Terms
from xdiff._methods.likelihood.axes import Axis, orthonormal, powers
from xdiff._types import Array

_WARPED, _PLAIN = 0, 1
#: (axis, degree, chance). What all the chances leave, about a third, is that of nothing.
_POLYNOMIALS = (
    (_PLAIN, 1, 0.11),
    (_PLAIN, 2, 0.11),
    (_PLAIN, 3, 0.045),
    (_PLAIN, 4, 0.02),
    (_WARPED, 1, 0.025),
    (_WARPED, 2, 0.025),
)
#: (kernel, axis, length scale as a share of the range, chance)
_SMOOTH = (
    ("gaussian", _PLAIN, 0.8, 0.025),
    ("gaussian", _PLAIN, 0.35, 0.025),
    ("gaussian", _WARPED, 0.5, 0.025),
    ("gaussian", _WARPED, 0.24, 0.025),
    ("gaussian", _WARPED, 0.15, 0.025),
    ("gaussian", _WARPED, 0.095, 0.02),
    ("gaussian", _WARPED, 0.06, 0.02),
    ("gaussian", _WARPED, 0.04, 0.01),
    ("matern", _WARPED, 1.5, 0.025),
    ("matern", _WARPED, 0.45, 0.025),
    ("matern", _WARPED, 0.18, 0.02),
    ("matern", _WARPED, 0.07, 0.01),
)
#: A local prior adds a step, a bump or a kink to a gentle background. These are their widths, in
#: pairs of nodes, and their total chance. Only those that the data point to are weighed: one for
#: every three functions of the axis, and at most _BEST.
_WIDTHS, _LOCAL_CHANCE, _BEST = (1.0, 1.7, 3.0, 5.0), 0.09, 10
_STEP, _BUMP, _KINK = range(3)
#: Kernels are tabulated at this many points, and priors are stacked by ranks of this step.
_POINTS, _RANK_STEP = 513, 4
#: A kernel keeps the modes that the data would see at this amplitude.
_WIDE = 3.0


@cache
def _modes(kernel: str, length: float, size: int) -> Array:
    """The leading eigenfunctions of a kernel on [0, 1], times the roots of their eigenvalues.

    They leave out the constant, and what is too faint for the data of an axis of this size.
    """
    nodes = np.linspace(0, 1, 80)

    def covariance(points: Array) -> Array:
        r = np.abs(points[:, None] - nodes) / length
        if kernel == "gaussian":
            return np.exp(-r * r / 2)
        return (1 + 5**0.5 * r + 5 / 3 * r * r) * np.exp(-(5**0.5) * r)

    centring = np.eye(len(nodes)) - 1 / len(nodes)
    values, vectors = np.linalg.eigh(centring @ covariance(nodes) @ centring)
    # An axis has about 4 n^⅕ functions for n increments, which see a variance of 1 / n.
    rank = np.sum(np.cumsum(values) > values.sum() * (size / 4) ** -5 / _WIDE**2)
    leading = slice(-1, -min(rank, int(10 + 2.5 / length)) - 1, -1)
    return covariance(np.linspace(0, 1, _POINTS)) @ (vectors[:, leading] / np.sqrt(values[leading]))


def _plain(axis: Axis) -> Array:
    return (axis.nodes - axis.nodes[:, :1]) / np.ptp(axis.nodes, axis=1)[:, None]


def curve_terms(axis: Axis, free: int, size: int, first: int) -> Terms:
    """The term of functions ``free`` to ``size`` of an axis. Function 0 is θ[first]."""
    places, fits = (axis.warped, _plain(axis)), len(axis.mass)
    polynomials = [axis.project(orthonormal(powers(u, axis.mass, 4), axis.mass)) for u in places]
    simple = [
        (polynomials[which][:, free:size, free : degree + 1], chance)
        for which, degree, chance in _POLYNOMIALS
        if degree >= free
    ]
    place = np.array(places) * (_POINTS - 1)
    left = place.astype(int).clip(0, _POINTS - 2)
    along, projector = (place - left)[..., None], axis.projector[:, free:size]
    stacks: dict[int, list[tuple[Array, float]]] = {}
    for kernel, which, length, chance in _SMOOTH:
        if length * size > 0.75:  # The functions can show this length.
            table = _modes(kernel, length, axis.table.shape[-1])[:, : size - free]
            below, above = table.take(left[which], 0), table.take(left[which] + 1, 0)
            features = projector @ (below + along[which] * (above - below))
            stacks.setdefault(-(-table.shape[1] // _RANK_STEP), []).append((features, chance))

    def stacked(found: list[tuple[Array, float]]) -> Priors:
        features = np.zeros((fits, len(found), size - free, max(f.shape[-1] for f, _ in found)))
        for k, (own, _) in enumerate(found):
            features[:, k, :, : own.shape[-1]] = own
        norm = np.sqrt(np.einsum("fpcr,fpcr->fp", features, features))[..., None, None]
        return Priors(features * ratio(1, norm), np.tile([c for _, c in found], (fits, 1)))

    catalogue = [stacked(simple), *(stacked(stacks[rank]) for rank in sorted(stacks))]
    return Terms(
        first + np.arange(free, size)[None], catalogue, np.zeros((len(axis.mass), 1, 1), bool)
    )


def local_priors(axis: Axis, data: System) -> Priors:
    """The likeliest local priors, given the system (fit, ...) of all functions but the constant."""
    size, fits = data.h.shape[-1] + 1, np.arange(len(data.h))[:, None]
    centre, width, shape, chance = _sites(axis.nodes.shape[1])
    leading = _local(axis, centre + 0 * fits, width, shape, whole=False)[..., 0]
    leading = axis.project(leading.mT)[:, 1:size]
    fit = ratio((data.h[:, None] @ leading)[:, 0] ** 2, (leading * (data.H @ leading)).sum(1))
    best = np.argsort(-fit, axis=1, kind="stable")[:, : min(size // 3, _BEST)]
    values = _local(axis, centre[best], width[best], shape[best], whole=True)
    return Priors(axis.projector[:, None, 1:size] @ values, chance[best])


@cache
def _sites(nodes: int) -> tuple[Array, ...]:
    """The node, the width, the shape and the chance of each local prior."""
    sites = [
        (centre, width, shape, stride)
        for width in _WIDTHS
        if 10 * width < nodes + 5
        for stride in [2 * int(width * 0.7 + 0.5)]
        for centre in range(2, nodes - 2, stride)
        for shape in ((_STEP, _BUMP, _KINK) if width == _WIDTHS[0] else (_STEP, _BUMP))
    ]
    centre, width, shape, stride = np.transpose(sites)
    return centre.astype(int), width, shape, _LOCAL_CHANCE * stride / stride.sum()


def _local(axis: Axis, centre: Array, width: Array, shape: Array, whole: bool) -> Array:
    """The features (fit, site, node, feature) of local priors; or only the leading one of each.

    The others shift and stretch it, bend the background, and allow that no real feature has just
    that shape.
    """
    kink = (shape == _KINK)[..., None]
    u = np.where(kink, _plain(axis)[:, None], axis.warped[:, None])
    before, here, after = (np.take_along_axis(u, centre[..., None] + k, -1) for k in (-1, 0, 1))
    z = (u - here) / (width[..., None] * (after - before))
    y = z / (np.abs(z) @ axis.mass[..., None])
    near = z.clip(-20, 20)
    step, bell = np.tanh(near), np.exp(-near * near / 2)
    steps, bumps, kinks = [step], [2 * bell], [np.abs(y)]
    if whole:
        line, parabola, cubic, quartic = (axis.table[:, None, :, k] + 0 * z for k in range(1, 5))
        slope, wide, narrow = 1 - step**2, 1 / (1 + near**2 / 5), 1 / (1 + 4 * near**2) ** 2
        background, corner = [0.08 * line, 0.03 * parabola], ratio(y, z)
        steps += [0.4 * slope, 0.3 * near * slope, *background, 0.08 * wide]
        steps += [0.06 * near * np.sqrt(wide), 0.4 * near * narrow]
        bumps += [0.7 * near * bell, 0.5 * near**2 * bell, *background, 0.5 * wide]
        bumps += [0.05 * near * wide, 0.3 * narrow]
        corner = np.abs(corner).max(-1, keepdims=True)
        kinks += [0.4 * corner * np.sign(y), 0.5 * corner / (1 + z * z), 0.15 * y.clip(0) ** 2]
        kinks += [0.15 * y.clip(max=0) ** 2, 0.8 * line, 0.04 * cubic, 0.02 * quartic]
    smooth = np.where((shape == _STEP)[..., None, None], np.stack(steps, -1), np.stack(bumps, -1))
    return np.where(kink[..., None], np.stack(kinks, -1), smooth)
