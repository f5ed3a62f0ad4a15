"""The structure of a model with several inputs: which products of which functions it sums."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xdiff._moments.inputs import Inputs
from xdiff._types import Array

#: The curves come in blocks: the components of b, the variances, and for several variables the
#: correlations, in the order of ``np.triu_indices(d, 1)``.
BLOCKS = ("drift", "variance", "correlation")


@dataclass(frozen=True)
class Structure:
    """Plain data, saved as JSON."""

    #: As in `Inputs`.
    variables: int
    covariates: list[str]
    period: float | None
    linear: bool
    direct: bool
    #: Function k + 1 is ``[input, order, whether it is a line that goes on beyond the data]``,
    #: sorted by input. Function 0 is the constant.
    functions: list[list[Any]]
    #: For each block, the three functions whose product is each column.
    factors: dict[str, list[list[int]]]

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.variables, tuple(self.covariates), self.period, self.linear, self.direct)

    @property
    def blocks(self) -> tuple[str, ...]:
        return tuple(self.factors)

    def curves(self, block: str) -> int:
        d = self.variables
        return d * (d - 1) // 2 if block == "correlation" else d

    @cached_property
    def columns(self) -> dict[str, Array]:
        return {block: np.array(factors) for block, factors in self.factors.items()}

    def orders(self, block: str) -> Array:
        """The order (column, input) of each column in each input; 0 where it does not have it."""
        orders = np.zeros((len(self.factors[block]), len(self.inputs)), int)
        for row, factors in zip(orders, self.factors[block], strict=True):
            for j, order, _ in (self.functions[k - 1] for k in factors if k):
                row[j] = order
        return orders
