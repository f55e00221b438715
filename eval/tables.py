"""Tables to paste into a paper: booktabs LaTeX and Markdown."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from coverfuse.errors import printable
from coverfuse.eval.presentation import SUPERSCRIPTS_NOTE, TINY_P_TEXT, Markup, notes, readable

# What a table shows unless the user chooses: few enough columns to fit a page.
_DEFAULT_METRICS = ("map", "interval", "p", "mr1", "nar", "precision", "recall", "false_alarms")
_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "&": r"\&",
        "%": r"\%",
        "$": r"\$",
        "#": r"\#",
        "_": r"\_",
        "{": r"\{",
        "}": r"\}",
        # At the start of a row, these two would be read as arguments of the \\ before them.
        "[": "{[}",
        "*": "{*}",
    }
)
# What Markdown could read as markup. A "<" before a space opens no tag, and is left as it is.
_MARKDOWN_SPECIAL = re.compile(r"([\\`*_\[\]|&$~]|<(?! ))")


def latex(results: pd.DataFrame, metrics: Sequence[str], record: Mapping[str, str]) -> str:
    """Write results as a ``tabular`` that needs only booktabs, with the notes and the record as comments above it."""
    markup = Markup(escape=_escape_latex, best_format=r"\textbf{{{}}}", beats_format=r"\textsuperscript{{{}}}")
    table = readable(results, metrics or _DEFAULT_METRICS, markup)

    # A rule separates the slices or, without slices, the kinds of system.
    kinds = results.get("kind", pd.Series("", results.index))
    sections = results.get("slice", kinds)
    starts_section = sections != sections.shift()

    lines = [f"% {_one_line(remark)}" for remark in _remarks(results, record)]
    alignments = "l" * len(table.columns)
    lines += [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", _latex_row(table.columns)]
    for cells, needs_rule in zip(table.to_numpy(), starts_section, strict=True):
        if needs_rule:
            lines.append(r"\midrule")
        lines.append(_latex_row(cells))
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def markdown(results: pd.DataFrame, metrics: Sequence[str], record: Mapping[str, str]) -> str:
    """Write results as a Markdown table, with the notes and the record as a list below it."""
    markup = Markup(escape=_escape_markdown, best_format="**{}**", beats_format="<sup>{}</sup>")
    table = readable(results, metrics or _DEFAULT_METRICS, markup)
    remarks = "".join(f"- {_escape_markdown(remark)}\n" for remark in _remarks(results, record))
    return f"{table.to_markdown(index=False, disable_numparse=True)}\n\n{remarks}"


def _remarks(results: pd.DataFrame, record: Mapping[str, str]) -> list[str]:
    """Return the lines that go with a table: what its superscripts mean, its notes, and how it was made."""
    remarks = [SUPERSCRIPTS_NOTE] if "map_beats" in results else []
    remarks += notes(results)
    remarks += [f"{name}: {value}" for name, value in record.items()]
    return remarks


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _one_line(text: str) -> str:
    """Replace each run of white space and control characters with one space."""
    return " ".join(printable(str(text)).split())


def _escape_latex(text: str) -> str:
    if text == TINY_P_TEXT:
        return f"${text}$"
    return _one_line(text).translate(_LATEX_ESCAPES)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\1", _one_line(text))
