"""The summary: one screen of facts."""

from itertools import zip_longest

import numpy as np

from xdiff._errors import Status
from xdiff._methods.records import RATE, TESTS
from xdiff._methods.settings import Kernel, Likelihood, Ridge
from xdiff._paths.units import compose
from xdiff._results import parameters
from xdiff._results.bounds import theorem
from xdiff._results.estimates import Z95, corrections
from xdiff._results.findings import findings, has_own_tails, misfit
from xdiff._results.model import Model, succeeded
from xdiff._results.summary_formats import Block, FitSummary, Rows
from xdiff._results.term_table import Term, terms_of
from xdiff._types import Array

#: A term is listed if it is more likely than not, and is among this many strongest.
_LIKELY, _MOST_TERMS = 0.5, 30
Facts = list[tuple[str, str]]


def _number(values: Array, digits: int = 4) -> str:
    """One fit's value, or the median over many."""
    value = float(np.median(values))
    return (
        f"{value:,.0f}" if value == round(value, 0) and abs(value) < 1e15 else f"{value:.{digits}g}"
    )


def _short(text: str, most: int = 30) -> str:
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text if len(text) <= most else text[: most - 3] + "..."


def _data_facts(model: Model, records: Array) -> Facts:
    about, unit = model.about, _short(model.about.time_unit, 12)
    unit = {"1": "", "day": "trading day" if records["trading_days"].all() else "day"}.get(
        unit, unit
    )
    groups = model.coords.sizes[about.group_dim] if about.group_dim else 1
    name = _short(about.name + (f" [{about.units}]" if about.units else ""))
    facts = [
        ("Variables:", str(len(model.names))) if model.several else ("Variable:", name),
        ("Increments used:", f"{records['nobs'].sum():,}"),
        ("Paths:", _number(records["n_paths"])),
        ("Step:", f"{_number(records['dt'])} {unit}".strip()),
    ]
    if not model.several:
        facts.append(("Interval:", _span(records["interval"])))
    facts += [
        ("Left out as gaps:", f"{records['n_gaps'].sum():,}"),
        ("Outliers set aside:", f"{records['n_wild'].sum():,}"),
        ("Absent values:", f"{records['n_absent'].sum() // groups:,}"),
    ]
    if isinstance(model.method, Likelihood) and (stuck := records["n_stuck"].sum()):
        facts.append(("Left out at a wall:", f"{stuck:,}"))
    return facts


def _span(ends: Array) -> str:
    """Four digits, or as many as tell the ends well apart."""
    low, high = np.median(ends, axis=0)
    shared = np.log10(max(abs(low), abs(high)) / (high - low)) if high > low else 0
    digits = max(4, 3 + int(np.nan_to_num(shared)))
    return f"{low:.{digits}g} to {high:.{digits}g}"


def _where(model: Model, values: Array, detail: str) -> str:
    """The detail of a single fit whose value is above zero; for a grid, how many cells have one."""
    some = values > 0
    return "no" if not some.any() else f"in {some.sum():,} cells" if model.dims else detail


def _form(model: Model, records: Array) -> tuple[str, str]:
    if isinstance(model.method, Kernel):
        return "Bandwidth:", _number(records["bandwidth"])
    if model.about.family:
        return "Model:", model.about.family
    if model.structure is not None and (model.several or model.structure.linear):
        return "Model:", "linear" if model.structure.linear else "sums of terms"
    return "Basis:", _short(model.basis.name)


def _fit_facts(model: Model, records: Array) -> Facts:
    method = model.method
    edf = sum(records[f"{name}_edf"] for name in method.curves)
    facts = [
        ("Method:", type(method).__name__),
        _form(model, records),
        ("Log-likelihood:", _number(records["llf"], 7)),
        ("AIC:", _number(2 * edf - 2 * records["llf"], 7)),
        ("BIC:", _number(np.log(records["nobs"]) * edf - 2 * records["llf"], 7)),
    ]
    if isinstance(method, Likelihood) and not model.several:
        rate, size, noise = (records[key] for key in ("jump_rate", "jump_size_std", "noise_std"))
        facts += [
            ("Jumps:", _where(model, rate, f"rate {_number(rate, 3)}, size {_number(size, 3)}")),
            ("Measurement noise:", _where(model, noise, f"sd {_number(noise, 3)}")),
            ("Time averages:", "yes" if "averaged" in corrections(records) else "no"),
        ]
    if isinstance(method, Ridge):
        facts += [
            ("L:", _number(records["L"])),
            ("Constraint binds:", _where(model, records["constrained"], "yes")),
            ("Cap binds:", _where(model, records["capped"], "yes")),
        ]
    if model.covariates:
        facts.append(("Covariates:", _short(", ".join(c.keyword for c in model.covariates), 24)))
    if model.period is not None:
        facts.append(("Angle of period:", f"{model.period:.6g}"))
    return facts


def _facts(model: Model, records: Array) -> Block:
    pairs = zip_longest(_data_facts(model, records), _fit_facts(model, records), fillvalue=("", ""))
    return None, [[*left, *right] for left, right in pairs]


def _curves(model: Model, records: Array) -> Block:
    rows = [
        [
            name,
            _short(model.units(*RATE[name]), 24),
            *(_number(records[f"{name}_{key}"], 3) for key in ("K_hat", "penalty", "edf", "risk")),
            _number(np.sqrt(records[f"{name}_risk"]), 3),
        ]
        for name in model.method.curves
    ]
    return ["", "units", "K_hat", "penalty", "edf", "risk", "rms error"], rows


def _variables(model: Model, records: Array) -> Block:
    rows = [
        [
            _short(variable["name"], 20),
            _short(variable["units"], 14),
            _span(records["state_range"][:, i]),
            _where(model, noise := records["noise_std"][:, i], f"sd {_number(noise, 3)}"),
            _where(model, records["averaged"][:, i], "yes"),
        ]
        for i, variable in enumerate(model.about.variables)
    ]
    return ["", "units", "range", "measurement noise", "time averages"], rows


def _parameters(model: Model) -> Block:
    good = succeeded(model.flat)
    values, errors = (
        table(model).values.reshape(good.size, -1)[good].T
        for table in (parameters.params, parameters.bse)
    )
    rows = [
        [_short(name), *map(_number, (value, error, value - Z95 * error, value + Z95 * error))]
        for name, value, error in zip(model.about.parameters, values, errors, strict=True)
    ]
    return ["", "estimate", "std err", "[0.025", "0.975]"], rows


def _term_row(model: Model, term: Term) -> list[str]:
    curve, sign = {"variance": "sigma2"}.get(term.block, term.block), "+" if term.is_line else ""
    if model.several:
        names = ", ".join(_short(model.names[i], 10) for i in term.variables)
        curve = f"{'corr' if term.block == 'correlation' else curve}({names})"
    effect = f"{term.effect:{sign}.0%}" if term.block == "variance" else f"{term.effect:{sign}.3g}"
    if term.block in ("mean", "drift"):
        own = model.state_attrs(term.variables[0]).get("units", "")
        units = compose(own, 1, model.about.time_unit, -(term.block == "drift"))
        effect += "" if units == "1" else f" {_short(units, 14)}"
    return [
        curve,
        _short(term.name, 36),
        "always" if np.isnan(term.probability) else f"{term.probability:.2f}",
        "" if np.isnan(term.edf) else f"{term.edf:.1f}",
        effect,
    ]


def _terms(model: Model, records: Array) -> tuple[list[Block], list[str]]:
    """The table of the terms that matter, if any does, and notes on the others."""
    assert model.structure is not None
    terms, owners = terms_of(model, records), model.structure.inputs.owners
    likely = [term for term in terms if not term.probability <= _LIKELY]
    shown = sorted(likely, key=lambda term: -term.strength)[:_MOST_TERMS]
    blocks = ("mean", *model.structure.blocks)
    shown.sort(key=lambda term: (blocks.index(term.block), term.variables))
    acting = {owners[j] for term in likely for j in term.inputs}
    notes = [
        f"The covariate {_short(covariate.keyword)!r} is in no term that is more likely than not."
        for k, covariate in enumerate(model.covariates)
        if k not in acting
    ]
    if len(shown) < len(likely):
        notes.append(f"These are the {len(shown)} strongest of {len(likely):,} likely terms.")
    rows = [_term_row(model, term) for term in shown]
    return [(["", "", "probability", "edf", "effect"], rows)] if rows else [], notes


def _tests(model: Model, records: Array) -> Rows:
    failed = (records["passed"] == 0).sum(0)
    return [
        [
            test,
            f"{np.nanmedian(records['statistic'][:, k]):.3f}",
            f"{np.nanmedian(records['pvalue'][:, k]):.3f}",
            "passed"
            if not failed[k]
            else f"FAILED in {failed[k]:,} cells"
            if model.dims
            else "FAILED",
        ]
        for k, test in enumerate(TESTS)
        if np.isfinite(records["statistic"][:, k]).any()
    ]


def summarise(model: Model) -> FitSummary:
    records, method = model.flat[succeeded(model.flat)], model.method
    blocks = [_facts(model, records)]
    notes: list[str] = []
    if model.about.family:
        blocks.append(_parameters(model))
    else:
        blocks.append(_variables(model, records) if model.several else _curves(model, records))
    if model.structure is not None:
        table, notes = _terms(model, records)
        blocks += table
    blocks.append((["", "statistic", "p-value", "diagnostic"], _tests(model, records)))
    if has_own_tails(model) and not records["passed"][:, TESTS.index("normality")].all():
        notes.append(
            "The residuals are not normal. At the data's own step, simulations and forecasts use "
            "the law that they have."
        )
    if model.dims:
        sizes = ", ".join(
            f"{_short(str(dim))}: {size}"
            for dim, size in zip(model.dims, model.records.shape, strict=True)
        )
        codes, counts = np.unique(model.flat["status"], return_counts=True)
        others = "".join(
            f"; {count:,} {Status(code).name.lower().replace('_', ' ')}"
            for code, count in zip(codes, counts, strict=True)
            if code
        )
        notes.append(
            f"{len(records):,} of {model.flat.size:,} cells fitted ({sizes}){others}. Counts are "
            "totals; other figures are medians."
        )
    if model.about.group_dim and (count := int(model.records["n_unlabelled"][..., 0].sum())):
        notes.append(f"{count:,} increments have no label in by=, and were left out.")
    if applies := theorem(model):
        found = applies[0]
        terms = "; ".join(
            f"{formula} = {_number(value, 3)} (times {constant})"
            for formula, (constant, value) in found.terms.items()
        )
        conditions = "; ".join(
            f"{text}: {'yes' if np.all(holds) else 'NO'}"
            for text, holds in found.conditions.items()
        )
        notes += [
            f"{found.name}. Rate: {found.rate}. Terms, standardised: {terms}.",
            f"Conditions: {conditions}.",
        ]
    if isinstance(method, Likelihood) and not model.about.chosen_K and not model.several:
        notes += [
            f"The given K is too small to hold the fit of {name}."
            for name in method.curves
            if np.median(misfit(records, name)) > 1
        ]
    notes += [f"Warning: {text}" for text in findings(model, method.curves)]
    return FitSummary("Diffusion Model Results", blocks, notes)
