"""The simulator: Euler's scheme for many paths abreast.

A substep of length h takes the states x to

    x′ = x + b(x) h + σ(x) ΔW + γ(x) ΔZ,

and a trapezoidal one then adds (b(x′) − b(x)) h / 2. `xdiff.simulate` runs this as it stands, on a
user's NumPy functions. The results compile it, on a fit's tables (``forward/stepping.py``).
"""

from collections.abc import Callable
from typing import Any, TypeVar

from xdiff._types import Array

#: Whatever a simulation needs to know of its equation during one step.
Step = TypeVar("Step")
#: The scheme works in so many arrays of the shape of x.
SCRATCH = 3


def euler_scheme(
    drift: Callable[[Step, int, Array, Array], None],
    shock: Callable[[Step, int, Array, Array], None],
    add: Callable[[Array, float, Array], None],
    settle: Callable[[Step, Array, Array], None],
) -> Callable[[Step, Array, float, int, bool, Any], None]:
    """The function that moves states on by one step, in place, given its four operations.

    ``drift(step, k, x, out)`` writes b(x) in substep k, and ``shock``, which follows it at the same
    x, writes σ(x) ΔW + γ(x) ΔZ. ``add(y, a, z)`` adds a z to y. ``settle(step, x, ahead)`` sets x
    to ``ahead``, as far as any walls allow.
    """

    def integrate(
        step: Step, x: Array, h: float, substeps: int, trapezoidal: bool, scratch: Any
    ) -> None:
        ahead, b, later = scratch[0], scratch[1], scratch[2]
        for k in range(substeps):
            drift(step, k, x, b)
            shock(step, k, x, ahead)
            add(ahead, h, b)
            add(ahead, 1.0, x)
            if trapezoidal:
                drift(step, k, ahead, later)
                add(later, -1.0, b)
                add(ahead, h / 2, later)
            settle(step, x, ahead)

    return integrate


def evolve(advance: Callable[[int, int], Array], out: Array, block: int) -> None:
    """Fill in ``out`` (start, step, ...), by blocks of steps that keep the scratch arrays small.

    ``advance(first, stop)`` moves the paths on by those steps, and gives their values.
    """
    for first in range(0, out.shape[1], block):
        stop = min(first + block, out.shape[1])
        out[:, first:stop] = advance(first, stop)
