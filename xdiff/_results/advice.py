"""For each diagnostic that fails: what is wrong, and the cure that this fit has not yet had."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from xdiff._methods.diagnose import SIMULATION_LIMITS, is_short
from xdiff._methods.records import TESTS
from xdiff._methods.settings import Likelihood
from xdiff._results.model import Model
from xdiff._types import Array

#: A cycle of more days than this is the year, and otherwise the day.
_LONGER_THAN_A_DAY = 2.0


@dataclass(frozen=True)
class Failure:
    """The fits that fail one test for the same reason."""

    model: Model
    records: Array
    test: str

    @property
    def statistic(self) -> float:
        return float(np.median(self.records["statistic"][:, TESTS.index(self.test)]))

    def typical(self, field: str) -> Array:
        """The median of one of the likelihood's fields. NaN for other methods and old files."""
        if field not in (self.records.dtype.names or ()):
            return np.full(3, np.nan)
        return np.atleast_1d(np.median(self.records[field], 0))

    def with_covariate(self, written: str) -> str:
        """How to add a covariate, as the start of a sentence."""
        if self.model.covariates:
            return f"Add {written} to covariates="
        if self.model.about.family:  # A family takes no covariates.
            return f"Fit without model=, and with covariates={written}"
        method = "" if isinstance(self.model.method, Likelihood) else 'method="likelihood" and '
        return f"Fit with {method}covariates={written}"


def advice(model: Model, test: str, cells: Array) -> Iterator[tuple[Array, str]]:
    """A message for each reason that some of these cells fail a test, with those cells."""
    flat, reasons = model.flat, np.zeros(len(cells))
    if test == "seasonality" and isinstance(model.method, Likelihood):
        reasons = np.nan_to_num(np.round(np.log2(np.abs(flat["cycle"]) + 1e-300)))
    for reason in np.unique(reasons[cells]):
        own = cells & (reasons == reason)
        yield own, _MESSAGES[test](Failure(model, flat[own], test))


def _ties(failure: Failure) -> str:
    return (
        f"{failure.statistic:.0%} of the steps stand still, on a bound as rainfall does or between "
        "active spells, so this is not a diffusion. Fit the active spells alone, or average over "
        "longer times."
    )


def _change(failure: Failure, k: int, clock: str, harm: str) -> str:
    """What follows the cycle (k = 0) or time (k = 1): the mean, the noise or both."""
    if not isinstance(failure.model.method, Likelihood):
        return f"The mean or the noise has {clock}, which the fit leaves out."
    noise = np.sqrt(failure.typical("unsteady_noise")[k])
    curves = np.nan_to_num(failure.records["unsteady_curves"][:, k], nan=1).astype(int)
    if (curves == 2).mean() > 0.5:
        return f"The noise has {clock} (σ² varies by ±{noise:.0%}), which the fit averages over."
    shares = failure.records["statistic"][curves != 2, TESTS.index(failure.test)]
    also = (
        f", and so has the noise (σ² varies by ±{noise:.0%})" if (curves > 1).mean() > 0.5 else ""
    )
    return f"The mean has {clock} ({np.median(shares):.0%} of the variance){also}. That {harm}."


def _seasonality(failure: Failure) -> str:
    period, unit = float(failure.typical("cycle")[0]), failure.model.about.time_unit
    if period > _LONGER_THAN_A_DAY:
        cycle, cure = "a seasonal cycle", '"season"'
    elif period > 0:
        cycle, cure = "a daily cycle", '"hour"'
    elif period < 0:
        length = f"{-period:.6g}" + {"1": ""}.get(unit, f" {unit}s")
        cycle, cure = (
            f"a seasonal or other cycle of period {length}",
            f"xdiff.Cycle({-period:.12g})",
        )
        if any(covariate.keyword == "phase" for covariate in failure.model.covariates):
            cure = f'{cure[:-1]}, name="phase_{len(failure.model.covariates) + 1}")'
    else:
        cycle, cure = "a seasonal or daily cycle", '"season" or "hour"'
    return f"{_change(failure, 0, cycle, 'distorts the drift')} {failure.with_covariate(cure)}."


def _trend(failure: Failure) -> str:
    cure = failure.with_covariate('"time"')
    return f"{_change(failure, 1, 'a trend', 'weakens the drift')} {cure}."


def _memory(failure: Failure) -> str:
    return (
        f"The step is too coarse: with a lag-one autocorrelation of {failure.statistic:.2f}, the "
        "data hold almost no information on the dynamics, and may be much faster than the fit. "
        "Sample more finely."
    )


def _hidden_state(failure: Failure) -> str:
    """The cures of a state that does not hold all that the next step depends on."""
    others = "more variables" if failure.model.several else "several variables together (a Dataset)"
    if failure.model.remembers:
        return f"Fit {others}, or keep only every few values."
    cure = failure.with_covariate('"memory"')
    return f"{cure}, or fit {others}."


def _smoothness(failure: Failure) -> str:
    return (
        "The series is smoother than any diffusion at this step (residual autocorrelation "
        f"{failure.statistic:.2f}): it has momentum, or it was filtered and σ² comes out too "
        f"small. {_hidden_state(failure)}"
    )


def _autocorrelation(failure: Failure) -> str:
    lag1, hint = failure.statistic, ""
    # Noise makes lag one negative and averaging positive. Either is worth naming only if it is off.
    field, cure = (
        ("noise_std", "noisy, pass noise") if lag1 < 0 else ("averaged", "means, pass averaged")
    )
    if abs(lag1) > 0.05 and (failure.typical(field) == 0).all():
        hint = f" If the values are {cure}=True."
    corrected = any((failure.typical(name) > 0).any() for name in ("noise_std", "averaged"))
    beyond = " beyond what noise or averaging explains" * corrected
    return (
        f"The residuals are autocorrelated{beyond} (lag one: {lag1:.2f}), so the next step depends "
        f"on more than the present state. {_hidden_state(failure)}{hint}"
    )


def _clustering(failure: Failure) -> str:
    size = f"(its relative variance is {failure.statistic:.2f})"
    if failure.model.remembers:
        return (
            f"Volatility clusters in a way that neither the state nor its memory explains {size}. "
            "If something outside drives it, add that series to covariates=."
        )
    cure = failure.with_covariate('"memory"')
    return (
        f"Volatility clusters in time in a way that the state does not explain {size}, and σ² is "
        f"its mean at each state. {cure}."
    )


def _normality(failure: Failure) -> str:
    return (
        f"The residuals are far from normal (excess kurtosis {failure.statistic:.1f}). σ² is still "
        "their variance, but only simulations and forecasts at the data's own step have their "
        "tails. For densities and exit times, transform the data."
    )


def _moments(failure: Failure) -> str:
    model, errors = failure.model, failure.typical("simulation_error")
    restricted = model.about.family or (model.structure is not None and model.structure.linear)
    cure = "Fit without model=" if restricted else "Sample more finely"
    if not is_short(np.array(failure.statistic), failure.typical("nobs")[0]):
        k = int(np.argmax(np.abs(errors) / SIMULATION_LIMITS))
        what = (
            ("too little variance", "too much variance"),
            ("too low a skew", "too high a skew"),
            ("tails that are too thin", "tails that are too heavy"),
        )[k][int(errors[k] > 0)]
        problem = f"Simulations of the fit will not look like the data: they have {what}."
    elif restricted:
        problem = "The model's form does not match the mean and the variance of the increments."
    elif model.structure is None:
        problem = (
            "No diffusion matches the increments at this step, so the fit may correct for the "
            "step as if the model were linear, with wide bands."
        )
    else:
        problem = "No diffusion matches the increments at this step."
    return f"{problem} {cure}, or transform the data."


#: In the order of their importance.
_MESSAGES: dict[str, Callable[[Failure], str]] = {
    "ties": _ties,
    "seasonality": _seasonality,
    "memory": _memory,
    "smoothness": _smoothness,
    "trend": _trend,
    "moments": _moments,
    "volatility_clustering": _clustering,
    "autocorrelation": _autocorrelation,
    "normality": _normality,
}
BY_IMPORTANCE = tuple(_MESSAGES)
