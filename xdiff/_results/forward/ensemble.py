"""Paths of fitted processes from many starts, on all threads."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from xdiff._euler import evolve
from xdiff._jit import frozen
from xdiff._moments.memory import AT_REST
from xdiff._results.dynamics import DRAWS
from xdiff._results.forward.law import Law
from xdiff._results.forward.plain import PlainProcess
from xdiff._results.forward.process import Process
from xdiff._results.forward.stepping import Scheme, room_for, walk
from xdiff._threads import map_threads
from xdiff._types import Array

#: Paths that run abreast: one for each draw of the parameters.
LANES = DRAWS
#: A task takes about so many steps of a path. Tasks, not threads, fix the random numbers.
_TASK = 1 << 18
#: A step within this part of the data's is their own. February is 10% short.
OWN_STEP = 0.15
#: Under this decay in a substep, Euler's drift is off by less than 0.5%.
_SLIGHT = 0.01


@dataclass(frozen=True)
class Walkers:
    """Where paths stand. Each array is (start, variable, member, ...)."""

    #: In standard coordinates.
    states: Array
    #: The last observation, in the user's units.
    latest: Array
    memories: Array

    @classmethod
    def at_rest(cls, states: Array, latest: Array) -> "Walkers":
        return cls(states, latest, np.broadcast_to(AT_REST, (*states.shape, len(AT_REST))))

    @property
    def arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    def copy(self, starts: slice | Array, members: slice = slice(None)) -> "Walkers":
        return Walkers(*(np.array(a[starts, :, members], float, order="C") for a in self.arrays))


def require_own_step(process: Process, dt: float) -> None:
    """The memory's spans are counted in steps, so they mean another thing at another pace."""
    if process.frame.inputs.remembers and abs(dt / process.step - 1) > OWN_STEP:
        raise ValueError(
            f"The memory was learnt on steps of {process.step:.6g}, and cannot run on steps of "
            f"{dt:.6g}. Keep the data's step, and thin the result."
        )


class Stepper:
    """Steps of one process, ``dt`` long. With ``rng``, each lane has its own parameters."""

    def __init__(
        self,
        process: Process,
        dt: float,
        observed: bool,
        lanes: int,
        rng: np.random.Generator | None,
    ) -> None:
        self.process, self.length = process, dt / process.step
        curves, terms = process.compiled(rng, lanes)
        if terms is not None:  # The memory sees an increment over the root of its step.
            terms = terms._replace(typical=frozen(terms.typical * self.length**0.5))
        departs = abs(self.length - 1) <= OWN_STEP and bool(process.departure.any())
        # Shocks that are not a diffusion's have no substeps to speak of. Where the moments of a
        # whole step can be tabulated, it is drawn at once, from the law that `loglikeobs` uses.
        whole = False
        if departs and isinstance(process, PlainProcess) and process.finite_step and curves:
            whole, curves = True, process.whole_steps(curves, self.length)
        self.coefficients = curves, terms
        self.scheme = _scheme(process, self.length, observed, departs, whole)

    def advance(
        self, walkers: Walkers, inputs: Array, pace: Array, rng: np.random.Generator
    ) -> Array:
        """Move walkers on, and give their values (start, step, variable, lane).

        The standard ``inputs`` (start, step + 1, input) are NaN for the state and the memory.
        """
        out = np.empty((len(inputs), inputs.shape[1] - 1, *walkers.states.shape[1:]))
        course = map(frozen, (inputs, pace, self.process.level(inputs)))
        room = room_for(self.coefficients[1], self.scheme, out.shape[-1])
        walk(*self.coefficients, self.scheme, *course, *walkers.arrays, rng, *room, out)  # type: ignore[call-arg, arg-type]
        return out


def _scheme(process: Process, length: float, observed: bool, departs: bool, whole: bool) -> Scheme:
    d, own, seen = process.variables, process.character, process.observation(length)
    substeps = 1 if whole else process.substeps(length)
    fading = np.exp(-own.decay.clip(0) * length / substeps * (not whole))
    weights = fading[:, None] ** np.arange(substeps)[::-1]
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)

    law, jumps, gamma = np.empty((d, 0)), np.zeros(3), np.empty((2, 0))
    if departs:
        law = Law(process.departure + process.own_shape * (whole or process.rate > 0)).quantiles
    if process.rate and not whole:
        edges, record = process.record["bin_edges"][0], process.record[0]
        lean = record["jump_size_mean"] / record["jump_size_std"]
        jumps[:] = process.rate, lean, np.sqrt(1 - lean**2)
        gamma = np.array([edges, np.sqrt(process.jump_sizes(edges, np.ones(edges.size))[1])])

    # What is observed runs in the filter's own form: the state takes K of each innovation, and
    # the value all of it.
    strength = seen.update * np.sqrt(seen.innovation) if observed else np.ones(d)
    echo = (1 / seen.update - 1) * strength * np.sqrt(fading)
    return Scheme(
        length / substeps, not whole and own.fastest * length / substeps > _SLIGHT, frozen(weights),
        frozen(law), frozen(strength), frozen(fading), frozen(echo), frozen(np.sqrt(seen.noise)),
        observed, frozen(process.scale), frozen(process.walls),
        bool(np.isfinite(process.walls).any()), frozen(jumps), frozen(gamma),
        process.frame.inputs.remembers, departs,
    )  # fmt: skip


def run(
    steppers: Sequence[Stepper],
    which: Array,
    walkers: Walkers,
    inputs: Array,
    pace: Array,
    seed: list[int],
    out: Array,
) -> None:
    """Fill in ``out`` (start, step, variable, member).

    ``which`` (start, step) says whose turn it is among the steppers, or is −1 for nobody's. The
    other arguments are those of `Stepper.advance`.
    """
    starts, steps, d, members = out.shape
    lanes = min(members, LANES)
    together = max(_TASK // (steps * d * lanes), 1)
    steady = bool((which == which[:1, :1]).all())

    def task(corner: tuple[int, int]) -> None:
        rows, columns = slice(corner[0], corner[0] + together), slice(corner[1], corner[1] + lanes)
        own, rng = walkers.copy(rows, columns), np.random.default_rng([*seed, *corner])

        def advance(first: int, stop: int) -> Array:
            course, turns = inputs[rows, first : stop + 1], which[rows, first]
            if steady and turns[0] >= 0:
                return steppers[turns[0]].advance(own, course, pace, rng)
            values = np.full((len(turns), stop - first, *own.states.shape[1:]), np.nan)
            own.states[turns < 0] = np.nan
            for turn in np.unique(turns[turns >= 0]):
                at = np.flatnonzero(turns == turn)
                part = own.copy(at)
                values[at] = steppers[turn].advance(part, course[at], pace, rng)
                for whole, moved in zip(own.arrays, part.arrays, strict=True):
                    whole[at] = moved
            return values

        block = max(_TASK // own.states.size, 1) if steady else 1
        evolve(advance, out[rows, :, :, columns], block)

    corners = [(i, j) for i in range(0, starts, together) for j in range(0, members, lanes)]
    map_threads(task, corners)


def wrap(process: Process, values: Array) -> None:
    """Bring angles into the turn that the data lay in, in place."""
    if (period := process.frame.inputs.period) is not None:
        low = process.record["state_range"][0, 0, 0]
        values -= period * np.floor((values - low) / period)
