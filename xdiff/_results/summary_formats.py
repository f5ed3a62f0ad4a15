"""The tables of a summary as text, HTML or LaTeX."""

import html
import textwrap
from collections.abc import Callable

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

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
    | {"*": "{*}"}  # At the start of a row, it would join the line break before it.
    | {"×": r"$\times$", "±": r"$\pm$", "∝": r"$\propto$", "³": "$^3$"}
)
Rows = list[list[str]]
#: A table: its header, if it has one, and its rows.
Block = tuple[list[str] | None, Rows]


class FitSummary(Summary):
    """A statsmodels Summary in which users' names stay text in every format."""

    def __init__(self, title: str, blocks: list[Block], notes: list[str]) -> None:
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
            # Columns without a heading hold words, and stand on the left.
            words = header.count("") if header else 0
            style = {
                "data_fmts": ["%s"],
                "data_aligns": "lr" * len(widths)
                if header is None
                else "l" * words + "r" * len(widths),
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
