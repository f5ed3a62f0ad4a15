"""Which fits have a stationary density, a potential, exit times and fixed points.

With covariates, the curves of one variable are averaged over them given the state. The diffusion
with those curves has the same long-run law as the process (Gyöngy's mimicking theorem), but not the
same paths. So its density is right, and its exit times are not.
"""

from xdiff._results.model import Model, succeeded


def one_variable(model: Model, purpose: str) -> None:
    if model.several:
        raise ValueError(
            f"{purpose} is for one variable, and this fit has {len(model.names)}. Use simulate(), "
            "linearize() or fixed_points(), or fit one variable alone."
        )


def steady_mean(model: Model, purpose: str) -> None:
    """Raise if the mean follows a clock, so that an average drift has wells that are not there."""
    if model.structure is None or not model.flat["frame_moving"][succeeded(model.flat)].any():
        return
    clocks = [each.keyword for each in model.covariates if each.kind in ("cycle", "time")]
    raise ValueError(
        f"{purpose} needs a steady mean, and this one moves with {' or '.join(map(repr, clocks))}. "
        "Use linearize(), predict(at=...) or simulate(), or fit the anomalies."
    )


def check_density(model: Model) -> None:
    one_variable(model, "stationary_density()")
    if any(each.kind == "time" for each in model.covariates):
        raise ValueError(
            "A fit that changes with 'time' has no stationary density. Use simulate(start=...)."
        )
    steady_mean(model, "stationary_density()")


def check_exit(model: Model, low: float, high: float) -> None:
    one_variable(model, "mean_exit_time()")
    if model.covariates:
        raise ValueError(
            "mean_exit_time() is for fits without covariates, since the time depends on "
            f"{model.covariates[0].keyword!r} as well as on the state. Use simulate() or "
            "return_period()."
        )
    if model.period is not None:
        turns = model.flat["data_range"][succeeded(model.flat)]
        if not turns[:, 0].max() <= low < high <= turns[:, 1].min():
            raise ValueError(
                "For an angle, mean_exit_time() needs both ends within the turn from "
                f"{turns[0, 0]:g} to {turns[0, 1]:g}; got {low:g} and {high:g}."
            )
