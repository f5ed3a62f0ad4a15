"""The summary: one screen of facts, as text, HTML or LaTeX."""

import html
import textwrap
from collections.abc import Callable

import numpy as np
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from xdiff._errors import Status
from xdiff._methods.records import RATE, TESTS
from xdiff._methods.settings import Kernel, Likelihood, Ridge
from xdiff._results.bounds import theorem
from xdiff._results.estimates import corrections
from xdiff._results.findings import findings, misfit
from xdiff._results.model import Model, succeeded
from xdiff._types import Array

_WIDTH = 86
_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
    | {
        "−": "-",
        "²": "$^2$",
        "⁻": "$^-$",
        "¹": "$^1$",
        "√": r"$\surd$",
        "≤": r"$\le$",
        "‖": r"$\|$",
    }
    | {"·": r"$\cdot$", "∨": r"$\vee$", "Δ": r"$\Delta$", "Ψ": r"$\Psi$", "σ": r"$\sigma$"}
    | {"β": r"$\beta$", "γ": r"$\gamma$", "λ": r"$\lambda$", "ζ": r"$\zeta$"}
)
Rows = list[list[str]]


class FitSummary(Summary):
    """A statsmodels Summary in which users' names stay text in every format."""

    def __init__(
        self, title: str, blocks: list[tuple[list[str] | None, Rows]], notes: list[str]
    ) -> None:
        super().__init__()
        self._title, self._blocks, self._notes = title, blocks, notes
        self.tables = self._tables(str)
        self.extra_txt = (
            "\n".join(textwrap.fill(note, _WIDTH, subsequent_indent="  ") for note in notes) or None
        )

    def _tables(self, escape: Callable[[str], str]) -> list[SimpleTable]:
        tables = []
        for k, (header, rows) in enumerate(self._blocks):
            widths = [
                max(len(row[j]) for row in [*rows, header or rows[0]]) for j in range(len(rows[0]))
            ]
            spare, extra = divmod(max(_WIDTH - sum(widths) - 2 * (len(widths) - 1), 0), len(widths))
            style = {
                "data_fmts": ["%s"],
                "data_aligns": "lr" * len(widths) if header is None else "l" + "r" * len(widths),
                "header_align": "r",
                "colwidths": [width + spare + extra * (j == 0) for j, width in enumerate(widths)],
                "colsep": "  ",
                "table_dec_below": "=" if k == len(self._blocks) - 1 else None,
            }
            cells = [[escape(cell) for cell in row] for row in rows]
            heads = header and [escape(cell) for cell in header]
            tables.append(
                SimpleTable(cells, heads, title=None if k else escape(self._title), txt_fmt=style)
            )
        return tables

    def as_text(self) -> str:
        return "\n".join(
            [*(table.as_text() for table in self.tables), self.extra_txt or ""]
        ).rstrip()

    def as_html(self) -> str:
        notes = (f"<p>{html.escape(note)}</p>" for note in self._notes)
        return "\n".join([*(table.as_html() for table in self._tables(html.escape)), *notes])

    def as_latex(self) -> str:
        # statsmodels escapes only a few characters, and would escape ours again.
        parts = [rf"\textbf{{{self._title.translate(_LATEX)}}}"]
        for header, rows in self._blocks:
            lines = [
                " & ".join(cell.translate(_LATEX) for cell in row) + r" \\"
                for row in ([header] if header else []) + rows
            ]
            parts.append(
                "\n".join(
                    [
                        rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}",
                        r"\hline",
                        *lines,
                        r"\hline",
                        r"\end{tabular}",
                    ]
                )
            )
        return "\n\n".join(
            [
                r"\begin{center}",
                *parts,
                r"\end{center}",
                *(note.translate(_LATEX) for note in self._notes),
            ]
        )


def _number(values: Array, digits: int = 4) -> str:
    """One fit's value, or the median over many."""
    value = float(np.median(values))
    return (
        f"{value:,.0f}" if value == round(value, 0) and abs(value) < 1e15 else f"{value:.{digits}g}"
    )


def _short(text: str, most: int = 30) -> str:
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text if len(text) <= most else text[: most - 3] + "..."


def _facts(model: Model, records: Array) -> Rows:
    about, method, unit = model.about, model.method, _short(model.about.time_unit, 12)
    unit = {"1": "", "day": "trading day" if records["trading_days"].all() else "day"}.get(
        unit, unit
    )
    low, high = np.median(records["interval"], axis=0)
    groups = model.coords.sizes[about.group_dim] if about.group_dim else 1
    data = [
        ("Variable:", _short(about.name + (f" [{about.units}]" if about.units else ""))),
        ("Increments used:", f"{records['nobs'].sum():,}"),
        ("Paths:", _number(records["n_paths"])),
        ("Step:", f"{_number(records['dt'])} {unit}".strip()),
        ("Interval:", f"{low:.4g} to {high:.4g}"),
        ("Left out as gaps:", f"{records['n_gaps'].sum():,}"),
        ("Set aside as wild:", f"{records['n_wild'].sum():,}"),
        ("Absent values:", f"{records['n_absent'].sum() // groups:,}"),
    ]
    edf = sum(records[f"{name}_edf"] for name in method.curves)
    fit = [
        ("Method:", type(method).__name__),
        ("Bandwidth:", _number(records["bandwidth"]))
        if isinstance(method, Kernel)
        else ("Basis:", _short(model.basis.name)),
        ("Log-likelihood:", _number(records["llf"], 7)),
        ("AIC:", _number(2 * edf - 2 * records["llf"], 7)),
        ("BIC:", _number(np.log(records["nobs"]) * edf - 2 * records["llf"], 7)),
    ]

    def share(field: str, detail: str) -> str:
        some = records[field] > 0
        return "no" if not some.any() else detail if not model.dims else f"in {some.sum():,} cells"

    if isinstance(method, Likelihood):
        fit += [
            (
                "Jumps:",
                share(
                    "jump_rate",
                    f"rate {_number(records['jump_rate'], 3)}, size "
                    f"{_number(records['jump_size_std'], 3)}",
                ),
            ),
            ("Measurement noise:", share("noise_std", f"sd {_number(records['noise_std'], 3)}")),
            ("Time averages:", "yes" if "averaged" in corrections(records) else "no"),
        ]
    if isinstance(method, Ridge):
        fit += [
            ("L:", _number(records["L"])),
            ("Constraint binds:", share("constrained", "yes")),
            ("Cap binds:", share("capped", "yes")),
        ]
    fit += [("", "")] * (len(data) - len(fit))
    return [[*left, *right] for left, right in zip(data, fit, strict=True)]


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
    curves = [
        [
            name,
            _short(model.units(*RATE[name]), 24),
            *(_number(records[f"{name}_{key}"], 3) for key in ("K_hat", "penalty", "edf", "risk")),
            _number(np.sqrt(records[f"{name}_risk"]), 3),
        ]
        for name in method.curves
    ]
    blocks: list[tuple[list[str] | None, Rows]] = [
        (None, _facts(model, records)),
        (["", "units", "K_hat", "penalty", "edf", "risk", "rms error"], curves),
        (["", "statistic", "p-value", "diagnostic"], _tests(model, records)),
    ]
    notes = []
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
    if isinstance(method, Likelihood) and not model.about.chosen_K:
        notes += [
            f"The given K is too small to hold the fit of {name}."
            for name in method.curves
            if np.median(misfit(records, name)) > 1
        ]
    notes += [f"Warning: {text}" for text in findings(model, method.curves)]
    return FitSummary("Diffusion Model Results", blocks, notes)
