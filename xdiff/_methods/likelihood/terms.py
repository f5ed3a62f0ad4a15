"""The terms of a model with several inputs, and the catalogue of priors on each.

Each component of b, each variance and each correlation is a sum of terms: one for each input, and
one for each pair. A term's columns are products of functions of its inputs, and a prior on it is
a spectrum: a standard deviation for each column.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xdiff._methods.likelihood.averaging import Priors, Terms
from xdiff._methods.likelihood.shapes import smooth_in_time
from xdiff._methods.structure import BLOCKS, Structure
from xdiff._moments.inputs import FEW_VARIABLES, MEMORY_KINDS, Inputs
from xdiff._types import Array

#: Functions of each kind of input, for fewer increments than each of _SIZES and for more.
_SIZES = (2500, 25_000)
_FUNCTIONS = {
    "state": (5, 7, 10),
    "driver": (4, 6, 9),
    "time": (6, 9, 14),
    "cycle": (6, 8, 12),
    "angle": (8, 12, 20),
    **dict.fromkeys(MEMORY_KINDS, (3, 3, 4)),
}
#: With more variables than this, the states act one by one.
_MANY = 10
#: The chance that a term is more than nothing. Terms of one kind then learn it from each other.
_LINE, _CURVE, _COVARIATE, _PAIR, _RARE = 0.6, 0.3, 0.45, 0.3, 0.15
#: The chance that the restoring rate of one variable changes with time, which is why most fits have
#: that covariate; and the unit of that change, as a share of the rate.
_CHANGING, _CHANGE = 0.6, 0.5
#: A lone series with memory is often a random walk. Its state then stands in for time: a pull seems
#: real at three standard errors, and any slow change of volatility seems to follow the state. So in
#: a series that wanders, terms in the state have these chances at most. The second is that small as
#: the memory can stand in for a true term, while a false one ruins forecasts at new levels.
_WANDERING = {"drift": 5e-3, "variance": 1e-40}
#: The chance that memory acts together with another input, and that the size of the last moves acts
#: on the variance: nearly always, and then as a power.
_WITH_MEMORY, _CLUSTERS, _POWERS = 5e-3, 0.9, 12
#: The chance that it acts on the drift. It changes slowly, so any long rise seems to follow it.
_IN_MEAN = 1e-5
#: The memory's two inputs of size: log(short / long), and log(long).
_VOLATILITY = MEMORY_KINDS[:2]
#: The amplitude, about 4.5, of a variable's own line among several. It is wide, but keeps nearly
#: collinear variables from trading huge slopes.
_OWN_LINE = 14
#: The slopes of a linear model have a prior this many times wider than other free coefficients.
#: Among nearly collinear variables they are large, and shrinking them would slow the fast modes.
_FLAT = 100.0

#: A function: its input, its order from 1, and whether it is a line that goes on beyond the data.
Function = tuple[int, int, bool]
Column = tuple[Function, ...]


class _Kind(NamedTuple):
    """Terms of one size that share a catalogue."""

    terms: Sequence[Sequence[Column]]
    spectra: list[Array]
    chance: float
    #: Which are free: "all", a variable's "own" line, or "none".
    free: str = "none"
    #: Whether these are the terms of `_Builder.volatility`, whose first two columns are turned.
    turned: bool = False
    #: Further priors, as features (column, column).
    shapes: Sequence[Array] = ()
    #: The unit of the amplitudes.
    unit: float = 1.0


def _first(kind: str) -> int:
    """How many functions make up the simplest dependence: a line, or one harmonic."""
    return 2 if kind in ("cycle", "angle") else 1


def _spectra(orders: Sequence[float] | Array) -> list[Array]:
    """For columns of these orders: the lowest alone, the lowest two, and three rates of decay."""
    order = np.asarray(orders, float) - min(orders) + 1
    if order.max() == 1:
        return [order]
    return [
        1.0 * (order == 1),
        1.0 * (order == 1),
        (order <= 2) / order,
        order**-2.5,
        order**-1.5,
        order**-0.7,
    ]


def _orders(kind: str, count: int) -> Array:
    return np.arange(count) // _first(kind) + 1


class _Builder:
    def __init__(self, inputs: Inputs, size: int, block: str) -> None:
        self.inputs, self.block, self.d = inputs, block, inputs.variables
        self.few = self.d <= FEW_VARIABLES
        self.tier = int(np.searchsorted(_SIZES, size, side="right"))

    def count(self, j: int) -> int:
        kind = self.inputs.kinds[j]
        if self.block == "correlation" or not self.few:
            return {"state": 3 if self.block == "drift" else 2, "cycle": 4, "time": 4}.get(kind, 2)
        return 1 if kind == "last" and self.block == "drift" else _FUNCTIONS[kind][self.tier]

    def function(self, j: int, order: int, alone: bool = True) -> Function:
        """A line goes on beyond the data in the drift, and so does volatility's own memory."""
        lasting = ("state", "driver", "last") if self.block == "drift" else ("surge", "level")
        return j, order, alone and order == 1 and self.inputs.kinds[j] in lasting

    def kinds(self) -> Iterator[_Kind]:
        inputs, drift = self.inputs, self.block == "drift"
        yield _Kind([[()]], [np.ones(1)], 1.0, "all")
        if self.block == "correlation" and not self.few:
            return
        states = list(range(self.d)) if drift or not inputs.linear else []
        if inputs.period is not None:
            yield self.main([0], _COVARIATE)
        elif states:
            lines = [[(self.function(i, 1),)] for i in states]
            free = ("all" if inputs.linear else "own") if drift else "none"
            yield _Kind(lines, [np.ones(1)], _LINE if drift else _CURVE, free)
            if not inputs.linear:
                yield from self.curved(states)
        others = [j for j in range(self.d, len(inputs)) if not drift or inputs.moves_mean(j)]
        for kind in dict.fromkeys(inputs.kinds[j] for j in others):
            alike = [j for j in others if inputs.kinds[j] == kind]
            if kind not in _VOLATILITY or self.block == "correlation":
                yield self.main(alike, _COVARIATE)
            elif drift:
                yield self.main(alike, _IN_MEAN)
            elif kind == "surge":
                yield self.volatility(alike)
            few_memories = self.d <= 2 or kind not in MEMORY_KINDS
            if states and few_memories and (drift or (self.few and self.block == "variance")):
                yield self.with_state(states, alike)
        if self.d == 1:
            for j, k in itertools.combinations(others, 2):
                yield self.pair(j, k)

    def main(self, alike: list[int], chance: float) -> _Kind:
        count = self.count(alike[0])
        terms = [[(self.function(j, k + 1),) for k in range(count)] for j in alike]
        return _Kind(terms, _spectra(_orders(self.inputs.kinds[alike[0]], count)), chance)

    def volatility(self, surges: list[int]) -> _Kind:
        """One term in the level and the surge, most often σ² ∝ (short × long)ᶜ.

        A record of a few years shows the surges well and the level badly, yet a forecast that
        ignores the level is lost when it moves. So the two lines share their evidence.
        """
        orders = np.arange(1, self.count(surges[0]) + 1)
        terms = [
            [(self.function(j + i, k),) for k in orders.tolist() for i in (1, 0)] for j in surges
        ]
        power = np.eye(2 * len(orders))[0]
        others = [np.repeat(each, 2) for each in _spectra(orders)[1:4]]
        return _Kind(terms, [power] * _POWERS + others, _CLUSTERS, turned=True)

    def curved(self, states: list[int]) -> Iterator[_Kind]:
        """Beyond the lines. Single monomials have their own chance, as many systems have few."""
        count = self.count(0)
        spectra = _spectra(range(2, count + 1))
        if count > 2:
            spectra += [np.eye(count - 1)[1]] * 2
        terms = [[(self.function(i, k),) for k in range(2, count + 1)] for i in states]
        yield _Kind(terms, spectra, _CURVE if self.few else _RARE)
        pairs = list(itertools.combinations(states, 2))
        if (
            not pairs
            or self.block == "correlation"
            or self.d > (_MANY if self.block == "drift" else FEW_VARIABLES)
        ):
            return
        orders = [(1, 1), (2, 1), (1, 2), (2, 2), (3, 1), (1, 3)] if self.few else [(1, 1)]
        if self.d == 2 and self.tier:
            orders += [(3, 2), (2, 3), (4, 1), (1, 4)]
        products = [[((i, a, False), (j, b, False)) for a, b in orders] for i, j in pairs]
        spectra = _spectra(np.sum(orders, 1)) + list(np.eye(len(orders))[1:3])
        yield _Kind(products, spectra, _PAIR if self.few else _RARE)

    def with_state(self, states: list[int], alike: list[int]) -> _Kind:
        kind, own = self.inputs.kinds[alike[0]], self.inputs.kinds[0]
        of_state = _first(own) * (
            1 if self.inputs.linear or self.d > 2 else 3 if self.d == 1 else 2
        )
        of_other = min(self.count(alike[0]), 4 + 2 * (self.tier > 0 and self.d == 1))
        if kind in MEMORY_KINDS:
            of_state, of_other = _first(own), 1
        if changing := kind == "time" and self.d == 1 and self.block == "drift":
            of_other += 2
        orders = list(itertools.product(range(of_state), range(of_other)))
        terms = [
            [
                (self.function(i, a + 1, alone=kind not in ("driver", "last")), (j, b + 1, False))
                for a, b in orders
            ]
            for i, j in itertools.product(states, alike)
        ]
        a, b = _orders(own, of_state)[:, None], _orders(kind, of_other)
        spectra = [((a == 1) * spectrum).ravel() for spectrum in _spectra(b)[:5]]
        if a.max() > 1:
            spectra += [(a**-1.5 * b**-2.0).ravel(), (a**-0.5 * b**-2.0).ravel()]
        if changing:
            line = np.diag(a[:, 0] == 1)
            shapes = [np.kron(line, each) for each in smooth_in_time(of_other)]
            return _Kind(terms, spectra, _CHANGING, shapes=shapes, unit=_CHANGE)
        return _Kind(terms, spectra, _WITH_MEMORY if kind in MEMORY_KINDS else _PAIR)

    def pair(self, j: int, k: int) -> _Kind:
        counts = [range(1, _first(self.inputs.kinds[each]) + 1) for each in (j, k)]
        columns: list[Column] = [
            ((j, a, False), (k, b, False)) for a, b in itertools.product(*counts)
        ]
        remembers = {self.inputs.kinds[j], self.inputs.kinds[k]} & set(MEMORY_KINDS)
        return _Kind([columns], [np.ones(len(columns))], _WITH_MEMORY if remembers else _RARE)


@dataclass(frozen=True)
class Catalogue:
    """The structure of a model, and the priors on its terms."""

    structure: Structure
    kinds: dict[str, list[_Kind]]

    @classmethod
    def of(cls, inputs: Inputs, size: int) -> "Catalogue":
        """For fits of about ``size`` increments."""
        blocks = BLOCKS[: 2 + (inputs.variables > 1)]
        kinds = {block: list(_Builder(inputs, size, block).kinds()) for block in blocks}
        columns = {
            block: [column for kind in kinds[block] for term in kind.terms for column in term]
            for block in blocks
        }
        functions = sorted({f for own in columns.values() for column in own for f in column})
        index = {function: k + 1 for k, function in enumerate(functions)}
        factors = {
            block: [[*(index[f] for f in column), 0, 0, 0][:3] for column in own]
            for block, own in columns.items()
        }
        structure = Structure(
            inputs.variables, list(inputs.covariates), inputs.period, inputs.linear,
            inputs.direct, [list(f) for f in functions], factors,
        )  # fmt: skip
        return cls(structure, kinds)

    def terms(self, block: str, wandering: Array, ties: Array, scale: Array) -> list[Terms]:
        """``wandering`` says from 0 to 1 whether each fit's state is a random walk's.

        Variables with ``ties`` (fit, variable) act through their differences, so none of their
        lines in each other can be left out alone. ``scale`` (fit, input) is that of the frame.
        """
        fits = len(wandering)
        d, first, found = self.structure.variables, 0, []
        for kind in self.kinds[block]:
            count, size = len(kind.terms), len(kind.terms[0])
            columns = first + np.arange(count * size).reshape(count, size)
            first += columns.size
            free = np.full((fits, 1, 1), kind.free == "all")
            if kind.free == "own":
                free = free | np.eye(d, dtype=bool) | (ties[..., None] & ties[:, None])
            chance = np.full(fits, kind.chance)
            if wandering.any() and any(function[0] < d for function in kind.terms[0][0]):
                chance *= min(_WANDERING[block] / kind.chance, 1) ** wandering
                free = free & (wandering < 0.5)[:, None, None]
            priors = _priors(kind, chance)
            if kind.turned:
                turn = _towards_power(kind, scale)
                priors = [replace(each, features=turn @ each.features) for each in priors]
            if kind.free == "all" and kind.terms[0][0] and d > 1:
                priors = [replace(each, features=_FLAT * each.features) for each in priors]
            found.append(Terms(columns, priors, free))
            if kind.free == "own" and d > 1:
                found[-1] = replace(found[-1], widest=_OWN_LINE)
        return found


def _towards_power(kind: _Kind, scale: Array) -> Array:
    """The rotation (fit, 1, column, column) of the first column to log(short × long).

    That is twice the level plus the surge, and each column is its input over its ``scale``.
    """
    level, surge = (scale[:, [term[k][0][0] for term in kind.terms]].mean(1) for k in (0, 1))
    angle = np.arctan2(surge, 2 * level)
    turn = np.tile(np.eye(len(kind.terms[0])), (len(scale), 1, 1, 1))
    turn[:, 0, :2, 0] = np.c_[np.cos(angle), np.sin(angle)]
    turn[:, 0, :2, 1] = np.c_[-np.sin(angle), np.cos(angle)]
    return turn


def _priors(kind: _Kind, chance: Array) -> list[Priors]:
    """Spectra as features, stacked by rank. One that is listed twice has twice the chance."""
    spectra, counts = np.unique(kind.spectra, axis=0, return_counts=True)
    ranks, stacks = np.count_nonzero(spectra, axis=1), []
    ranks = np.where(ranks > 2, spectra.shape[1], ranks)
    # A free term has the first prior, which must then be the broadest.
    for rank in np.unique(ranks)[::-1]:
        own = spectra[ranks == rank][::-1]
        features = [
            np.diag(s / np.linalg.norm(s))[:, np.argsort(-s, kind="stable")[:rank]] for s in own
        ]
        votes = counts[ranks == rank][::-1]
        if rank == spectra.shape[1]:
            features += [each / np.linalg.norm(each) for each in kind.shapes]
            votes = np.append(votes, np.ones(len(kind.shapes)))
        shares = np.outer(chance, votes / (counts.sum() + len(kind.shapes)))
        stacks.append(Priors(kind.unit * np.repeat([features], len(chance), 0), shares))
    return stacks
