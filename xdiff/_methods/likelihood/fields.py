"""The fields that the likelihood method adds to a record."""

from xdiff._methods.records import LONG_NAMES, RATE, STATE, Field
from xdiff._methods.structure import Structure

_JUMPS = {
    "jump_variance": Field("variance rate of the jumps", ("edge",), RATE["sigma2"]),
    "jump_rate": Field("rate of jumps", units=(0, -1)),
    "jump_size_std": Field("root mean square size of a jump", units=STATE),
    "jump_size_mean": Field("mean size of a jump", units=STATE),
    "jump_pvalue": Field("p-value of the test for jumps"),
}
#: With several variables, each of these has a value for every variable.
_OBSERVATION = {
    "noise_std": Field("standard deviation of the measurement noise", units=STATE),
    "averaged": Field("whether the values were taken as means over each step", dtype="i1"),
    "observed_factor": Field("variance of an observed increment over the process' own"),
    "observed_offset": Field("variance that noise adds to an increment", units=(2, 0)),
    "observed_lag": Field("steps over which the process has an observed increment's mean"),
    "observed_tied": Field("1 if nearly collinear with other variables, and corrected with them"),
    "free_excess": Field("fall in log sigma2 if noise and averaging had a flat prior"),
    "free_excess_std": Field("standard deviation of that fall"),
}
_OTHERS = {
    "cross_cov": Field("covariance between the two curves", ("sigma2_term", "drift_term"), None),
    "posterior_cross_cov": Field("the same for the posterior", ("sigma2_term", "drift_term"), None),
    "wall": Field("value at which paths stop for good", units=STATE),
    "n_stuck": Field("increments left out as staying at the wall", dtype="i8"),
    "residual_quantiles": Field("quantiles of the standardised residuals", ("variable", "score")),
    "hypothesis_statistic": Field("statistic of each hypothesis", ("hypothesis",)),
    "hypothesis_pvalue": Field("p-value of each hypothesis", ("hypothesis",)),
    "pilot_clustering": Field("clustering that only the pilot's residuals have", ("variable",)),
    "simulation_error": Field("error of simulations in variance, skew and kurtosis", ("moment",)),
    "simulation_stderr": Field("standard error of that error", ("moment",)),
    "cycle": Field("period of the strongest cycle in days; without dates, minus it in time_unit"),
    "lowest_value": Field("lowest value of the data", units=STATE),
    "family_params": Field("parameters of the family", ("parameter",), None),
    "family_cov": Field("their covariance", ("parameter", "parameter_"), None),
    "unsteady_noise": Field("relative variance of sigma2 with that cycle, and with time", ("end",)),
    "unsteady_curves": Field(
        "for that cycle and for time: 1 if the mean follows it, 2 if sigma2 does, 3 if both",
        ("end",),
    ),
}


def _of_curve(name: str) -> dict[str, Field]:
    terms = f"{name}_term"
    return {
        f"{name}_posterior_K_hat": Field(
            f"size of the posterior of the {LONG_NAMES[name]}", dtype="i4"
        ),
        f"{name}_posterior_params": Field("mean of its coefficients", (terms,), None),
        f"{name}_posterior_cov": Field(
            "covariance of its coefficients", (terms, f"{terms}_"), None
        ),
        f"{name}_responses": Field(
            "mean state, working response and its weight in each bin", ("moment", "bin"), None
        ),
    }


def _of_structure(structure: Structure) -> dict[str, Field]:
    fields = {
        "equation_nodes": Field("nodes of each standard input", ("input", "node")),
        "equation_table": Field("functions at the nodes of their input", ("node", "function")),
        "equation_unit": Field("unit of each standard drift", ("variable",)),
        "equation_level": Field("level of each standard variance", ("variable",)),
        "equation_link": Field("power of the link of each variance", ("variable",)),
        "frame_centre": Field("centre of each input", ("input",), None),
        "frame_scale": Field("scale of each input", ("input",), None),
        "frame_pace": Field("advance of each standard input in a usual step", ("input",)),
        "frame_typical": Field("typical size of an increment", ("variable",), None),
        "frame_moving": Field("coefficients of the moving mean", ("mean_function", "variable")),
        "frame_directions": Field("root of the increments' correlation", ("variable", "variable_")),
        "frame_step": Field("usual step", units=(0, 1)),
        "substeps": Field("substeps of the moment equations", dtype="i4"),
        "sample": Field("standard inputs that stand for the data's", ("sample", "input")),
        "state_range": Field("range of each variable", ("variable", "end"), None),
    }
    for block in structure.blocks:
        dims = (f"{block}_curve", f"{block}_column")
        fields |= {
            f"{block}_terms": Field(f"coefficients of each {block}", dims),
            f"{block}_terms_cov": Field("their covariance", (*dims, f"{block}_column_")),
            f"{block}_terms_edf": Field("their effective degrees of freedom", dims),
            f"{block}_terms_probability": Field("probability of the term of each", dims),
        }
    return fields


def likelihood_fields(structure: Structure | None) -> dict[str, Field]:
    fields = _JUMPS | _OBSERVATION | _OTHERS | _of_curve("sigma2") | _of_curve("drift")
    if structure is not None:
        fields |= _of_structure(structure)
        if structure.variables > 1:
            fields |= {
                name: field._replace(dims=("variable",), units=None)
                for name, field in _OBSERVATION.items()
            }
    return fields
