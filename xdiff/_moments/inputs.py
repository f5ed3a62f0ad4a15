"""The inputs of a model: the components of the state, and then the covariates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xdiff._types import Array

#: What memory adds for each variable. See ``memory.py``.
MEMORY_KINDS = ("surge", "level", "momentum", "last")
#: Up to so many variables have room for curves of high orders, and for correlations that vary.
FEW_VARIABLES = 4
#: Above this many inputs, bins would be too wide, and each increment is a row of its own.
MOST_BINNED = 5
#: So it is with memory, whose bins are the widest, in a series of fewer observations than this.
MOST_SINGLES = 1 << 16
#: And with three variables or more below this many, where bins would save little, and would hide
#: the small differences between variables that are nearly collinear.
_FEW_SINGLES = 1 << 13


@dataclass(frozen=True)
class Inputs:
    """Which inputs there are, in order. Arrays over inputs follow ``kinds``."""

    variables: int = 1
    #: The kind of each covariate: "cycle", "time", "driver" or "memory".
    covariates: tuple[str, ...] = ()
    #: The period of a state that is an angle.
    period: float | None = None
    #: Whether the drift is linear and the noise constant.
    linear: bool = False
    #: Whether the values are taken as the states themselves. If they are noisy or means, the last
    #: moves say more of that than of the drift, which then does not depend on them.
    direct: bool = True
    #: For each cycle and for time, in order: the function from ticks to its numbers.
    clocks: Sequence[Callable[[Array], Array]] = ()
    #: The observations of each series.
    size: int = 0

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        kinds = ["state" if self.period is None else "angle"] * self.variables
        for kind in self.covariates:
            kinds += MEMORY_KINDS * self.variables if kind == "memory" else [kind]
        return tuple(kinds)

    @cached_property
    def owners(self) -> tuple[int, ...]:
        """The covariate that each input belongs to, or −1 for the state."""
        owners = [-1] * self.variables
        for k, kind in enumerate(self.covariates):
            owners += [k] * (len(MEMORY_KINDS) * self.variables if kind == "memory" else 1)
        return tuple(owners)

    def moves_mean(self, j: int) -> bool:
        """Whether the drift may depend on an input."""
        return self.direct or self.kinds[j] not in ("momentum", "last")

    def __len__(self) -> int:
        return len(self.kinds)

    @cached_property
    def periodic(self) -> Array:
        return np.isin(self.kinds, ("cycle", "angle"))

    @property
    def plain(self) -> bool:
        """Whether the model is dX = b(X) dt + σ(X) dW on a line, with nothing else."""
        return self.kinds == ("state",) and not self.linear

    @property
    def may_have_wall(self) -> bool:
        """Whether the state is one variable on a line, whose range has two ends."""
        return self.variables == 1 and self.period is None

    @property
    def remembers(self) -> bool:
        return "memory" in self.covariates

    @property
    def binned(self) -> bool:
        singles = MOST_SINGLES if self.remembers else _FEW_SINGLES * (self.variables > 2)
        return len(self) <= MOST_BINNED and self.size >= singles and not self.crossed

    @property
    def crossed(self) -> bool:
        """Whether the pass keeps cross moments, in place of bins or single increments."""
        return self.linear and not self.covariates and self.variables > 1
