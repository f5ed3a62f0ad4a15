"""Among uneven steps, those so long that the process has forgotten where it was.

Such a step tells only of the states' distribution, which all others do too. But it may hold most of
the record's time, and so outweigh them. It is therefore a gap.
"""

import numpy as np

from xdiff._arrays import ratio
from xdiff._moments.blocks import Block
from xdiff._moments.increments import Increments
from xdiff._moments.inputs import Inputs
from xdiff._paths.timing import Timing
from xdiff._types import Array

#: An outage lasts over so many relaxation times, which leave 2% of the start; and over so many
#: usual steps, which one in 250 of a Poisson clock's do.
_RELAXATIONS, _USUAL_STEPS = 4.0, 8.0
#: Steps of up to so many usual ones show how fast the values move.
_SHORT = 2.0


def limit_to_memory(plans: Array, sample: Block, inputs: Inputs, timing: Timing) -> None:
    """Lower the ``limit`` of each series to the length of an outage, unless the user has set it.

    The relaxation time is 2 var(X) / σ² of the fastest variable. It needs no model, so that all
    fits of the same data have the same increments.
    """
    shortest = np.maximum(_USUAL_STEPS * plans["usual"], plans["flat"])
    if timing.max_gap is not None or not (plans["limit"] > shortest).any():
        return
    found = Increments(sample, plans, inputs)
    short = (found.step > 0) & (found.step <= _SHORT)

    def mean(values: Array, weights: Array | float = 1.0) -> Array:
        above, below = (
            np.bincount(found.fit, each * np.ones(found.size), len(plans))
            for each in (values * weights, weights)
        )
        return ratio(above, below)

    relaxation = np.full(len(plans), np.inf)
    for x in found.x:
        variance = mean((x - found.spread(mean(x))) ** 2)
        sigma2 = ratio(
            mean(found.difference(x, inputs.period) ** 2, short), mean(found.step, short)
        )
        relaxation = np.minimum(relaxation, ratio(2 * variance, sigma2, np.inf))
    outage = np.maximum(_RELAXATIONS * relaxation * plans["usual"], shortest)
    plans["limit"] = np.minimum(plans["limit"], outage)
