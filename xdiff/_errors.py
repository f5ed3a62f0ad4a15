"""What can go wrong with a fit: the warning class, and the status of each cell."""

from enum import IntEnum

FEWEST_INCREMENTS = 10


class ModelWarning(UserWarning):
    """The data contradict the model. The message says how, and what to try."""


class Status(IntEnum):
    """Values of the ``status`` flag. Every cell from ``NO_DATA`` on is NaN."""

    OK = 0
    BARELY_ON_X = 1
    NO_DATA = 2
    TOO_FEW_DATA = 3
    CONSTANT = 4
    INFINITE_VALUES = 5
    UNDECLARED_SENTINEL = 6
    NO_DATA_IN_INTERVAL = 7
    UNSUITABLE_SETTINGS = 8
    NO_CONVERGENCE = 9
    NIGHTS_NEED_TIME_UNIT = 10
    WRAPS_AROUND = 11
    OUTSIDE_FAMILY = 12
    FAMILY_NOT_FITTED = 13
    REDUNDANT = 14
    MOSTLY_CONSTANT = 15


CAUSES = {
    Status.NO_DATA: "There are no data: every value is missing. Check the variable and the "
    "selection.",
    Status.TOO_FEW_DATA: f"Too few data: a fit needs at least {FEWEST_INCREMENTS} increments. "
    "Pool paths with path_dim=, or raise max_gap= if steps were left out as gaps.",
    Status.CONSTANT: "The series is constant, so it has no dynamics to fit. Check the variable "
    "and the selection.",
    Status.MOSTLY_CONSTANT: "The series stands still nearly all the time, which no diffusion does. "
    "Select the spells in which it moves, or mask repeated values with "
    "paths.where(paths != paths.shift(time=1)).",
    Status.INFINITE_VALUES: "The data hold infinite values. Mask them with "
    "paths.where(np.isfinite(paths)).",
    Status.UNDECLARED_SENTINEL: "The value {value:g} lies far from all others and looks like an "
    "undeclared missing-value sentinel. Mask it with "
    "paths.where(~np.isclose(paths, {value:g})), or declare it as the file's _FillValue.",
    Status.NO_DATA_IN_INTERVAL: "The interval holds no data, or too few to fit. Widen it, or "
    "leave interval= out to use the range of the data.",
    Status.REDUNDANT: "One variable repeats another, is a sum of others, or only counts time, so "
    "it has no dynamics of its own. Leave it out.",
    Status.WRAPS_AROUND: "The values leap from one end of their range to the other, as an angle "
    "does. Give the length of a turn with period=, or unwrap them.",
    Status.OUTSIDE_FAMILY: "The data lie outside the family's domain. 'cir' and 'ckls' allow no "
    "negative values, and 'gbm' only positive ones; 'ou' and 'cam' allow any. A family of your own "
    "needs a finite drift and a positive sigma2 all over the data, from its starting values on.",
    Status.FAMILY_NOT_FITTED: "The fit of the family does not converge, or the data do not "
    "determine all of its parameters. Try other starting values or fewer parameters, and compare "
    "with the free curves.",
    Status.NO_CONVERGENCE: "The likelihood does not converge: the data are far from any diffusion, "
    "such as a cycle with hardly any noise, or a smooth track. Give a cycle as a covariate, fit "
    "a track's velocity, or for one variable without covariates use method='kernel'.",
}
