"""A jump diffusion as a Markov chain on a grid of states: its stationary law and exit times.

The diffusion steps to neighbouring states, and a jump may land on any. The ends of the grid
reflect, unless they are exits. The linear systems are solved without a subtraction (as by
Grassmann, Taksar and Heyman), so a time of 10³⁰ steps or a density of 10⁻³⁰ keeps its digits.
"""

import math

import numpy as np
from scipy import special

from xdiff._jit import kernel
from xdiff._types import Array

#: Drift over diffusion across one step of the grid (the Péclet number) is taken as at most this,
#: so that the rate against the drift stays positive in floating point.
_STRONGEST = 1e3


@kernel
def _fill_rates(x: Array, s: Array, b: Array, side: int, rates: Array) -> None:
    last = x.shape[1] - 1
    for f in range(x.shape[0]):
        for i in range(last + 1):
            if not 0 <= i + side <= last:
                continue
            h = x[f, i + side] - x[f, i]
            scale = 1 / (abs(h) * (x[f, min(i + 1, last)] - x[f, max(i - 1, 0)]))
            for d in range(s.shape[2]):
                push = b[f, i, d] * h
                spread = max(s[f, i, d], abs(push) / _STRONGEST)
                q = push / spread
                rates[f, i, d] = scale * spread * (q + math.sqrt(q * q + 3 / (3 + q * q)))


def neighbour_rates(x: Array, s: Array, b: Array) -> tuple[Array, Array]:
    """The rates of a step down and up, from states (fit, point) and σ², b as (fit, point, draw).

    A step h has the rate σ² (q + q coth q) / (|h| (h₋ + h₊)), with q = bh / σ². It is positive
    however strong the drift, and of second order in h. √(q² + 3 / (3 + q²)) stands for q coth q.
    """
    x, s, b = map(np.ascontiguousarray, (x, s, b))
    down, up = np.zeros(s.shape), np.zeros(s.shape)
    _fill_rates(x, s, b, -1, down)
    _fill_rates(x, s, b, 1, up)
    return down, up


def widths(x: Array) -> Array:
    """The length that each state stands for: the weights of the trapezoidal rule."""
    padded = np.pad(x, ((0, 0), (1, 1)), "edge")
    return (padded[:, 2:] - padded[:, :-2]) / 2


def diffusion_density(x: Array, s: Array, b: Array) -> Array:
    """The stationary density as (fit, point, draw), from the balance πᵢ upᵢ = πᵢ₊₁ downᵢ₊₁."""
    down, up = neighbour_rates(x, s, b)
    mass = np.zeros(s.shape)
    np.log(up[:, :-1] / down[:, 1:], out=mass[:, 1:])
    for i in range(1, x.shape[1]):  # Several times as fast as cumsum along a middle axis.
        mass[:, i] += mass[:, i - 1]
    mass -= mass.max(1, keepdims=True)
    np.exp(mass, out=mass)
    mass /= mass.sum(1, keepdims=True)
    mass /= widths(x)[..., None]
    return mass


def circle_density(x: Array, s: Array, b: Array) -> Array:
    """The stationary density (fit, point, draw) on one turn, round which probability may flow.

    With Φ = ∫ 2b / σ² dx, it is proportional to ∫ exp(Φ(x) − Φ(y)) dy / σ²(x), from y = x to one
    turn further.
    """
    h, slope = np.diff(x)[..., None], 2 * b / s
    rise = h * (slope[:, 1:] + slope[:, :-1]) / 2
    phi = np.insert(rise.cumsum(1), 0, 0, axis=1)
    # The logarithm of the integral of exp(−Φ) over each step, along which Φ is straight.
    pieces = np.log(h * special.exprel(-np.abs(rise))) - np.minimum(phi[:, 1:], phi[:, :-1])
    before = np.insert(np.logaddexp.accumulate(pieces, 1), 0, -np.inf, axis=1)
    after = np.insert(np.logaddexp.accumulate(pieces[:, ::-1], 1), 0, -np.inf, axis=1)[:, ::-1]
    logged = phi + np.logaddexp(after, before - phi[:, -1:]) - np.log(s)
    density = np.exp(logged - logged.max(1, keepdims=True))
    return density / (density * widths(x)[..., None]).sum(1, keepdims=True)


def diffusion_exit_time(x: Array, s: Array, b: Array, exits: Array) -> Array:
    """The T with b T' + σ² T'' / 2 = −1, as (fit, point, draw). It is 0 at the ``exits`` (fit, 2).

    Going up the grid, a path from state i reaches i + 1 before it leaves with chance ``onward``,
    and does one or the other in a mean ``time``. Then Tᵢ = timeᵢ + onwardᵢ Tᵢ₊₁.
    """
    down, up = neighbour_rates(x, s, b)
    time, onward = np.zeros(s.shape), np.zeros(s.shape)
    lost = np.where(exits[:, :1], 1.0, np.zeros(up[:, 0].shape))
    time[:, 0], onward[:, 0] = (1 - lost) / up[:, 0], 1 - lost
    with np.errstate(over="ignore", divide="ignore"):  # Such times are infinite.
        for i in range(1, x.shape[1]):
            leak = down[:, i] * lost
            stay = 1 / (leak + up[:, i])
            time[:, i] = (1 + down[:, i] * time[:, i - 1]) * stay
            if i < x.shape[1] - 1:
                onward[:, i], lost = up[:, i] * stay, leak * stay
        time[exits[:, 1], -1] = 0
        for i in range(x.shape[1] - 2, 0, -1):
            time[:, i] += onward[:, i] * time[:, i + 1]
    time[:, 0] += np.where(exits[:, :1], 0, time[:, 1])
    return time


def jump_rates(x: Array, s: Array, b: Array, rate: float, mean: Array, spread: Array) -> Array:
    """The rates (from, to) of one fit whose jumps from each x are normal. b includes their mean.

    A jump is shared between the two states around where it lands, which keeps its mean. The
    shares are the second differences, in the state k, of E (landing − k)₊.
    """
    h, ahead = np.diff(x), (x + mean)[:, None] - x
    spread = np.maximum(spread, 1e-9 * h.min())[:, None]
    z = np.abs(ahead) / spread
    # E (landing − k)₊ is (ahead)₊ plus this, which is small in both tails.
    excess = spread * (np.exp(-z * z / 2) / math.sqrt(2 * math.pi) - z * special.ndtr(-z))
    shares = np.diff(np.diff(excess) / h, prepend=0, append=0)
    shares -= np.diff(np.clip(ahead[:, :-1] / h, 0, 1), prepend=1, append=0)
    rates = rate * np.maximum(shares, 0)
    down, up = neighbour_rates(x[None], s[None, :, None], (b - rate * mean)[None, :, None])
    return rates + np.diag(down[0, 1:, 0], -1) + np.diag(up[0, :-1, 0], 1)


@kernel
def _censor(rates: Array, leak: Array, time: Array, total: Array) -> None:
    """Remove the states from the last to the second, handing their rates on to those left.

    ``leak`` is the rate of leaving for good, and ``time`` the right side of −QT = 1. ``total``
    gets the rate at which each state is left for a lower one or for good.
    """
    for k in range(len(rates) - 1, -1, -1):
        total[k] = leak[k]
        for j in range(k):
            total[k] += rates[k, j]
        for i in range(k):
            share = rates[i, k] / total[k]
            leak[i] += share * leak[k]
            time[i] += share * time[k]
            for j in range(k):
                rates[i, j] += share * rates[k, j]


def chain_density(x: Array, rates: Array) -> Array:
    """The stationary density at x of the chain with those rates (from, to)."""
    rates, total, mass = rates.copy(), np.empty(x.size), np.ones(x.size)
    _censor(rates, np.zeros(x.size), np.zeros(x.size), total)
    for k in range(1, x.size):
        mass[k] = mass[:k] @ rates[:k, k] / total[k]
        if mass[k] > 1:  # The first state may be rarer than floating point can tell.
            mass[: k + 1] /= mass[k]
    return mass / mass.sum() / widths(x[None])[0]


def chain_exit_time(rates: Array, exits: Array) -> Array:
    """The mean time from each state until the chain is at an end that is one of the ``exits``."""
    outside = np.zeros(len(rates), bool)
    outside[[0, -1]] = exits
    inner, leak = rates[np.ix_(~outside, ~outside)], rates[~outside][:, outside].sum(1)
    time, total = np.ones(leak.size), np.empty(leak.size)
    inner = np.ascontiguousarray(inner)
    _censor(inner, leak, time, total)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):  # Such times are infinite.
        for k in range(time.size):
            time[k] = (time[k] + inner[k, :k] @ time[:k]) / total[k]
    return np.pad(np.where(np.isnan(time), np.inf, time), exits.astype(int))
