"""The covariate "memory": running means of a series' own last increments.

With m = ΔX / √Δ in units of its typical size, the memory of a variable is four numbers: running
means of |m| over a short and a long span, a running mean of m, and the last m.
"""

import numpy as np

from xdiff._jit import helper, kernel
from xdiff._types import Array

#: The spans in steps: of the two means of |m|, of the mean of m, and of the last m. On daily
#: prices, a week or two, a quarter and a week predicted best.
SPANS = (8.0, 60.0, 6.0, 1.0)
_RATES = tuple(1 / span for span in SPANS)
#: The memory at the start of a path: typical sizes, and no direction.
AT_REST = (1.0, 1.0, 0.0, 0.0)
#: After this many steps, the longest mean has forgotten all but 10⁻⁷ of its start.
REACH = 1000
#: Sizes count as at least this share of the typical one, as a rate can stand still for months.
_STILL = 0.02


@helper
def remember(memory: Array, m: float) -> None:
    """Move the four numbers on by one increment."""
    for k in range(4):
        memory[k] += ((abs(m) if k < 2 else m) - memory[k]) * _RATES[k]


@kernel
def running_means(m: Array, step: Array, first: Array, out: Array) -> None:
    """The memory (4, observation) at the start of each increment. Paths begin at ``first``."""
    memory = np.empty(4)
    for path in range(first.size - 1):
        for k in range(4):
            memory[k] = AT_REST[k]
        for i in range(first[path], first[path + 1]):
            for k in range(4):
                out[k, i] = memory[k]
            if step[i] > 0:
                remember(memory, m[i])


def memory_inputs(memory: Array) -> tuple[Array, ...]:
    """What the curves see of the memory (4, ...), in the order of ``inputs.MEMORY_KINDS``."""
    short, long = memory[0] + _STILL, memory[1] + _STILL
    return np.log(short / long), np.log(long), memory[2] / short, memory[3]
