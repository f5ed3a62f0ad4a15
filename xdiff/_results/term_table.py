"""The terms of a fit of several inputs, each with its probability and size: what drives what."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from xdiff._methods.likelihood.equation import log_variance
from xdiff._methods.structure import Structure
from xdiff._moments.frame import mean_owners
from xdiff._moments.inputs import MEMORY_KINDS
from xdiff._results.fitted import Fitted
from xdiff._results.model import Model
from xdiff._types import Array

#: Medians over a grid are taken over at most this many cells, evenly spread.
_MOST_CELLS = 200
_MEMORY_NAMES = {
    "surge": "recent volatility",
    "level": "lasting volatility",
    "momentum": "momentum",
    "last": "last move",
}


@dataclass(frozen=True)
class Term:
    #: "mean" for the moving mean, or a block of the structure; and the variables of its curve.
    block: str
    variables: tuple[int, ...]
    #: The inputs that it depends on, and their names.
    inputs: tuple[int, ...]
    name: str
    #: NaN for a term that is always in the model.
    probability: float
    edf: float
    #: Its standard deviation over the data: in the user's units for the mean and the drift,
    #: relative for a variance, and absolute for a correlation. That of a line has the slope's sign.
    effect: float
    is_line: bool
    #: The same without units, by which terms of all curves compare.
    strength: float


def input_names(model: Model, structure: Structure) -> list[str]:
    names = list(model.names)
    for covariate in model.covariates:
        if covariate.kind != "memory":
            names.append(covariate.keyword)
            continue
        owners = [f" of {name}" for name in model.names] if model.several else [""]
        names += [_MEMORY_NAMES[kind] + owner for owner in owners for kind in MEMORY_KINDS]
    assert len(names) == len(structure.inputs)
    return names


def _groups(structure: Structure, block: str) -> dict[tuple[tuple[int, ...], bool], list[int]]:
    """The columns of each term but the constant, by its inputs and whether it is a state's line."""
    groups: dict[tuple[tuple[int, ...], bool], list[int]] = {}
    for column, orders in enumerate(structure.orders(block)):
        if inputs := tuple(np.flatnonzero(orders).tolist()):
            is_line = orders.sum() == 1 and structure.inputs.kinds[inputs[0]] == "state"
            groups.setdefault((inputs, bool(is_line)), []).append(column)
    return groups


def terms_of(model: Model, records: Array) -> list[Term]:
    """Every term of every curve; for several fits, the median of each figure."""
    structure = model.structure
    assert structure is not None
    records = records[:: -(-len(records) // _MOST_CELLS)]
    fitted, names = Fitted.of(model, records), input_names(model, structure)
    equation, sample, d = fitted.equation, records["sample"], structure.variables
    functions, terms = equation.functions(sample), _moving_means(fitted, sample, names)
    moving = {(*term.variables, *term.inputs) for term in terms}
    for block, theta in zip(structure.blocks, fitted.theta, strict=True):
        design, unit = equation.design(block, functions), np.ones(1)
        curves: list[tuple[int, ...]] = [(i,) for i in range(d)]
        if block == "drift":
            standard, unit = equation.unit, fitted.state_scale / fitted.step[:, None]
        elif block == "variance":  # The mean slope of the link, over the mean variance.
            logged, slope = log_variance(design @ theta.mT, equation.link[:, None])
            standard = (np.exp(logged) * slope).sum(1) / np.exp(logged).sum(1)
        else:  # The slope of tanh at the constant.
            curves, standard = list(combinations(range(d), 2)), np.cosh(theta[..., 0]) ** -2
        for (inputs, is_line), columns in _groups(structure, block).items():
            eta = design[..., columns] @ theta[..., columns].mT
            effect = eta.std(1) * standard * unit
            if is_line:
                x = sample[..., inputs]
                effect *= np.sign((eta * (x - x.mean(1, keepdims=True))).sum(1))
            figures = np.median(
                [
                    records[f"{block}_terms_probability"][..., columns[0]],
                    records[f"{block}_terms_edf"][..., columns].sum(-1),
                    effect,
                    eta.std(1) * (1 if block == "drift" else standard),
                ],
                axis=1,
            )
            name = " × ".join(names[j] for j in inputs)
            if len(inputs) == 1 and not is_line and structure.inputs.kinds[inputs[0]] == "state":
                name += ", curved"
            for curve, (chance, edf, size, strength) in zip(curves, figures.T, strict=True):
                own = is_line and (structure.linear or inputs == curve)
                if block == "drift" and (own or (*curve, *inputs) in moving):
                    chance = np.nan
                terms.append(Term(block, curve, inputs, name, chance, edf, size, is_line, strength))
    return terms


def _moving_means(fitted: Fitted, sample: Array, names: list[str]) -> list[Term]:
    """How far the mean of each variable moves with each clock, where it does."""
    frame, terms = fitted.frame, []
    owners = np.array(mean_owners(frame.inputs))
    for j in np.unique(owners).tolist():
        functions = np.stack(frame.mean_functions(np.moveaxis(sample, -1, 0)), -1)
        spread = (functions[..., owners == j] @ frame.moving[:, owners == j]).std(1)
        sizes = np.median([spread * fitted.state_scale, spread], axis=1).T
        terms += [
            Term("mean", (i,), (j,), names[j], np.nan, np.nan, size, False, np.inf)
            for i, (size, relative) in enumerate(sizes)
            if relative > 0
        ]
    return terms
