"""What every method is given, and what it provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, Self, TypeAlias

import numpy as np

from xdiff._bases import Basis
from xdiff._families import AnyFamily
from xdiff._methods.records import COMMON, Field, curve_fields, record_type
from xdiff._methods.structure import Structure
from xdiff._moments.inputs import Inputs
from xdiff._types import Array

if TYPE_CHECKING:  # These load numba.
    from xdiff._moments.powers import PowerCells
    from xdiff._moments.sums import Sums
    from xdiff._moments.survey import Survey

Interval: TypeAlias = tuple[float, float] | Literal["growing", "real"] | None
Switch: TypeAlias = bool | Literal["auto"]


@dataclass(frozen=True)
class Request:
    """The checked arguments of a fit, and the shape of its data."""

    basis: Basis
    K: tuple[int, ...] | None
    interval: Interval
    jumps: Switch
    noise: Switch
    averaged: Switch
    #: For each variable, whether ``cell_methods`` says that the values are means over time.
    declared_means: tuple[bool, ...]
    #: Per series: all values, and the paths among which they are shared.
    size: int
    paths: int
    #: The series, and the groups of each.
    cells: int = 1
    groups: int = 1
    inputs: Inputs = field(default_factory=Inputs)
    #: The length of a turn, if the units are those of an angle and no period is given.
    turn: float | None = None
    family: AnyFamily | None = None


class Method(ABC):
    """An estimator with its settings."""

    #: What it estimates.
    curves: ClassVar[tuple[str, ...]]
    #: The fields that it adds to a record.
    extra_fields: ClassVar[dict[str, Field]] = {}

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @abstractmethod
    def solver(self, request: Request) -> Solver: ...

    def fields(self, structure: Structure | None = None) -> dict[str, Field]:
        """The fields of its records, for a model of this structure or for a plain one."""
        fields = {**COMMON, **self.extra_fields}
        for curve in self.curves:
            fields = curve_fields(curve) | fields
        return fields


class Solver(ABC):
    """A method, set up for one request. It turns the sums of a tile of series into records."""

    method: Method
    request: Request
    #: The sizes among which each estimate chooses.
    candidates: dict[str, list[int]]
    powers: PowerCells | None = None
    #: The message for a fit whose status is ``UNSUITABLE_SETTINGS``.
    unsuitable = ""

    @property
    def structure(self) -> Structure | None:
        """That of a model with several inputs."""
        return None

    @property
    def sizes(self) -> dict[str, int]:
        """The lengths of the record's dimensions."""
        sizes = {}
        for curve, candidates in self.candidates.items():
            sizes[f"{curve}_term"] = max(map(self.request.basis.dimension, candidates))
            sizes[f"{curve}_K"] = len(candidates)
        return sizes

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        return record_type(self.method.fields(self.structure), self.sizes)

    def prepare(self, survey: Survey) -> None:  # noqa: B027
        """Complete the plans before the pass."""

    def evidence(self, survey: Survey) -> Array:
        return np.zeros(0)

    def refined(self, surveys: list[Survey]) -> Self:
        """This solver, or one that suits the surveyed data better."""
        return self

    @abstractmethod
    def solve(self, survey: Survey, sums: Sums, evidence: Array) -> Array: ...
