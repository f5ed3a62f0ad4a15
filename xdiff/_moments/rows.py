"""Rows: all that a solve sees of the data. Each is a bin of increments, or a single increment."""

from dataclasses import dataclass

import numpy as np

from xdiff._arrays import ratio
from xdiff._types import Array


@dataclass(frozen=True)
class Rows:
    """Arrays of shape (fit, row, ...) in standard coordinates. Rows of count 0 are padding."""

    count: Array
    #: The mean length of the steps, and the mean weighted by length.
    step: Array
    length: Array
    #: The class of the steps, and the tier of the increments.
    step_class: Array
    tier: Array
    #: (..., input): the mean inputs at the start.
    inputs: Array
    #: (..., variable): the mean move, and how far it is from the pilot's.
    mean: Array
    residual: Array
    #: (..., variable, variable): the covariance of the moves about their mean.
    scatter: Array
    #: The mean rate of the increments that follow these, and their mean length (0 for none).
    following: Array
    followed: Array

    @property
    def time(self) -> Array:
        return self.count * self.step

    def share(self, weight: Array | None = None) -> Array:
        """Each row's share of its fit's time, or of a weight."""
        weight = self.time if weight is None else weight
        return ratio(weight, weight.sum(1, keepdims=True))


@dataclass(frozen=True)
class Lanes:
    """Where the sums of a bin stand: 1, Δ, Δ², and the following Δ; then vΔ, r, the following
    move and the lower triangle of r rᵀ. Single increments leave out the triangle."""

    inputs: int
    variables: int

    @property
    def parts(self) -> tuple[slice, slice, slice, slice]:
        ends = np.cumsum([4, self.inputs, self.variables, self.variables])
        return (*(slice(*ends[k : k + 2]) for k in range(3)), slice(ends[3], None))  # type: ignore[return-value]

    @property
    def size(self) -> int:
        return 4 + self.inputs + self.variables * (self.variables + 5) // 2

    @property
    def room(self) -> tuple[float, ...]:
        """A zero for each lane after the fourth, from which the compiler knows their number."""
        return (0.0,) * (self.size - 4)

    def rows(self, sums: Array, step_class: Array, tier: Array) -> Rows:
        """From sums (fit, row, lane). The mean lacks the pilot's part."""
        count, time, square, next_time = np.moveaxis(sums[..., :4], -1, 0)
        states, residuals, following, triangle = (sums[..., part] for part in self.parts)
        each, d = ratio(1.0, count)[..., None], self.variables
        residual = residuals * each
        scatter = np.broadcast_to(0.0, (*count.shape, d, d))
        if triangle.size:
            scatter, (i, j) = np.empty(scatter.shape), np.tril_indices(d)
            centred = triangle * each - residual[..., i] * residual[..., j]
            scatter[..., i, j] = scatter[..., j, i] = centred
        return Rows(
            count, ratio(time, count, 1.0), ratio(square, time, 1.0), step_class, tier,
            ratio(states, time[..., None]), residual, residual, scatter,
            ratio(following, next_time[..., None]), ratio(next_time, count),
        )  # fmt: skip


def padded(fit: Array, fits: int, *arrays: Array) -> list[Array]:
    """Arrays over items that are sorted by their fit, as (fit, item, ...), padded with zeros."""
    if fits == 1 and len(fit):
        return [each[None] for each in arrays]
    counts = np.bincount(fit, minlength=fits)
    held = np.arange(max(counts.max(), 1)) < counts[:, None]
    out = [np.zeros((*held.shape, *each.shape[1:]), each.dtype) for each in arrays]
    for target, array in zip(out, arrays, strict=True):
        target[held] = array
    return out
