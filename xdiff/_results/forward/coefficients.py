"""Compiled coefficients of a fitted model, for many paths abreast.

Each path is a *lane*, and the inner loops run over the lanes, which may differ in their
parameters. One of ``curves`` and ``terms`` is None. numba drops a branch that tests only for that.
"""

import math
from typing import NamedTuple

import numpy as np

from xdiff._jit import helper
from xdiff._methods.likelihood.equation import SOFT, TIGHTEST, WIDEST
from xdiff._moments.inputs import MEMORY_KINDS
from xdiff._moments.memory import memory_inputs
from xdiff._types import Array

MEMORY_SIZE, _LEVEL = len(MEMORY_KINDS), MEMORY_KINDS.index("level")
#: A storm stops feeding itself so many e-folds (20 times) above the known levels of volatility.
#: The posterior has room for parameters under which it would grow for ever.
_WILDEST = 3.0
_seen_of_memory = helper(memory_inputs)


class Curves(NamedTuple):
    """A plain fit: b and σ² as (node, draw), which hold their end values."""

    nodes: Array
    drift: Array
    variance: Array


class Block(NamedTuple):
    """Sums of products: the factors (column, 3), and the coefficients (curve, column, lane)."""

    factors: Array
    theta: Array


class Terms(NamedTuple):
    """A fit of several inputs: the fields of its `Equation` and of its `Frame`."""

    nodes: Array
    table: Array
    first: Array
    lasting: Array
    periodic: Array
    drift: Block
    variance: Block
    correlation: Block
    unit: Array
    level: Array
    link: Array
    #: Turns the shocks, so that with the Cholesky factor they are those of the symmetric root.
    #: Constant correlations need no factor, and this is that root itself.
    rotation: Array
    centre: Array
    scale: Array
    typical: Array
    #: The first input of the memory, or −1. Each level of volatility is held within its known
    #: range (2, variable), and beyond it scales σ² by a power.
    memory: int
    known: Array
    elasticity: float
    #: The share (variable,) of the state that is the last step's shock, and so grows with it.
    fleeting: Array


class Work(NamedTuple):
    """Scratch arrays, each with the lanes last."""

    functions: Array
    left: Array
    along: Array
    values: Array
    eta: Array
    root: Array
    gain: Array


@helper
def locate(nodes: Array, x: Array, lanes: int, work: Work) -> None:
    """The interval of each x, by bisection, and how far along it x lies."""
    left, size = work.left, len(nodes) - 1
    for m in range(lanes):
        left[m] = 0
    while size > 1:
        half = np.uint64(size // 2)
        for m in range(lanes):
            left[m] += half * np.uint64(x[m] >= nodes[left[m] + half])
        size -= size // 2
    for m in range(lanes):
        low = nodes[left[m]]
        work.along[m] = (x[m] - low) / (nodes[left[m] + np.uint64(1)] - low)


@helper
def look_up(table: Array, work: Work, out: Array) -> None:
    """A table (node, draw) at the places last located."""
    varies = table.shape[1] > 1
    for m in range(len(out)):
        low, high = table[work.left[m], m * varies], table[work.left[m] + np.uint64(1), m * varies]
        out[m] = low + min(max(work.along[m], 0.0), 1.0) * (high - low)


@helper
def set_input(terms: Terms, j: int, x: Array, lanes: int, work: Work) -> None:
    """The functions of input j, as in `Equation.functions`. One lane's value serves them all."""
    if terms.periodic[j]:
        for m in range(lanes):
            work.values[m] = x[m] - np.floor(x[m])
        x = work.values
    locate(terms.nodes[j], x, lanes, work)
    left, along = work.left, work.along
    for k in range(terms.first[j], terms.first[j + 1]):
        table, out = terms.table[k], work.functions[k]
        least, most = (-np.inf, np.inf) if terms.lasting[k] else (0.0, 1.0)
        for m in range(lanes):
            low = table[left[m]]
            out[m] = low + min(max(along[m], least), most) * (table[left[m] + np.uint64(1)] - low)
        shared = out[0]
        for m in range(lanes, len(out)):
            out[m] = shared


@helper
def _sum(block: Block, curve: int, functions: Array, out: Array) -> None:
    for m in range(len(out)):
        out[m] = 0.0
    for column in range(len(block.factors)):
        own, theta = block.factors[column], block.theta[curve, column]
        first, second, third = functions[own[0]], functions[own[1]], functions[own[2]]
        for m in range(len(out)):
            out[m] += theta[m] * first[m] * second[m] * third[m]


@helper
def drift_at(curves: Curves | None, terms: Terms | None, x: Array, work: Work, b: Array) -> None:
    d, lanes = x.shape
    if curves is not None:
        locate(curves.nodes, x[0], lanes, work)
        look_up(curves.drift, work, b[0])
    if terms is not None:
        for i in range(d):
            set_input(terms, i, x[i], lanes, work)
        for i in range(d):
            _sum(terms.drift, i, work.functions, b[i])
            for m in range(lanes):
                b[i, m] *= terms.unit[i]


@helper
def variance_at(curves: Curves | None, terms: Terms | None, x: Array, work: Work, s: Array) -> None:
    """σ² at x, where the drift was last taken. The link is that of `log_variance`."""
    if curves is not None:
        look_up(curves.variance, work, s[0])
    if terms is not None:
        # A storm must not count twice, in the gain and in the far states that its shocks lead to.
        for i in range(len(s) * (terms.memory >= 0)):
            for m in range(x.shape[1]):
                gain = work.gain[i, m]
                s[i, m] = x[i, m] if gain == 1 else x[i, m] * gain ** (-terms.fleeting[i] / 2)
            set_input(terms, i, s[i], x.shape[1], work)
        for i in range(len(s)):
            own, link, level = s[i], terms.link[i], terms.level[i]
            _sum(terms.variance, i, work.functions, own)
            for m in range(len(own)):
                if link == 0:
                    own[m] = level * math.exp(min(max(own[m], -WIDEST), WIDEST))
                else:
                    u = 1 + link * own[m]
                    bent = (u + math.sqrt(u * u + SOFT**2)) / 2
                    own[m] = level * (bent * bent if link == 0.5 else bent ** (1 / link))
                own[m] *= work.gain[i, m]


@helper
def correlate(terms: Terms | None, shocks: Array, work: Work) -> None:
    """Multiply independent shocks (variable, lane) by a root of the correlation matrix."""
    if terms is None:
        return
    (d, lanes), root, turned = shocks.shape, work.root, work.eta
    for i in range(d):
        for m in range(lanes):
            turned[i, m], root[i, i, m] = 0.0, 1.0
        for j in range(d):
            for m in range(lanes):
                turned[i, m] += terms.rotation[i, j] * shocks[j, m]
    if len(terms.correlation.factors) == 1:
        for i in range(d):
            for m in range(lanes):
                shocks[i, m] = turned[i, m]
        return
    pair = 0
    for j in range(d):  # Cholesky's factor by columns, with each row kept to length 1.
        for m in range(lanes):
            root[j, j, m] = math.sqrt(max(root[j, j, m], 1e-12))
        for i in range(j + 1, d):
            entry = root[i, j]
            _sum(terms.correlation, pair, work.functions, entry)
            pair += 1
            for m in range(lanes):
                entry[m] = math.tanh(min(max(entry[m], -TIGHTEST), TIGHTEST))
            for k in range(j):
                for m in range(lanes):
                    entry[m] -= root[i, k, m] * root[j, k, m]
            for m in range(lanes):
                room = math.sqrt(max(root[i, i, m], 0.0))
                entry[m] = min(max(entry[m] / root[j, j, m], -room), room)
                root[i, i, m] -= entry[m] ** 2
        for m in range(lanes):
            shocks[j, m] = 0.0
        for k in range(j + 1):
            for m in range(lanes):
                shocks[j, m] += root[j, k, m] * turned[k, m]


@helper
def recall(terms: Terms, memory: Array, work: Work) -> None:
    """Set the functions of the memory (variable, lane, 4)."""
    d, lanes = memory.shape[:2]
    for i in range(d):
        for m in range(lanes):
            seen = _seen_of_memory(memory[i, m])
            for k in range(MEMORY_SIZE):
                work.eta[k, m] = seen[k]
        for k in range(MEMORY_SIZE):
            j, own = terms.memory + MEMORY_SIZE * i + k, work.eta[k]
            for m in range(lanes):
                own[m] = (own[m] - terms.centre[j]) / terms.scale[j]
            for m in range(lanes * (k == _LEVEL)):
                held = min(max(own[m], terms.known[0, i]), terms.known[1, i])
                power = terms.elasticity * min(terms.scale[j] * (own[m] - held), _WILDEST)
                own[m], work.gain[i, m] = held, math.exp(power) if power else 1.0
            set_input(terms, j, own, lanes, work)
