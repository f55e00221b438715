"""Tables to paste into a paper: booktabs LaTeX and Markdown."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from coverfuse.eval.presentation import FOR_A_PAGE, MARKS, Markup, notes, readable

_LATEX_WORDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX_ESCAPES = {ord(sign): rf"\text{word}{{}}" for sign, word in _LATEX_WORDS.items()}
_LATEX_ESCAPES |= {ord(sign): "\\" + sign for sign in "&%$#_{}"} | {ord("["): "{[}", ord("*"): "{*}"}


def _one_line(text: str) -> str:
    return " ".join(str(text).split())


def _for_latex(text: str) -> str:
    return "$p < 0.001$" if text == "p < 0.001" else _one_line(text).translate(_LATEX_ESCAPES)


def _for_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|&$~]|<(?! ))", r"\\\1", _one_line(text))


def latex(results: pd.DataFrame, metrics: Sequence[str], record: Mapping[str, str]) -> str:
    """A ``tabular`` that needs booktabs alone. The notes and the record are comments above it."""
    table = readable(results, metrics or FOR_A_PAGE, Markup(_for_latex, r"\textbf{{{}}}", r"\textsuperscript{{{}}}"))
    kinds = results.get("slice", results.get("kind", pd.Series("", results.index)))
    lines = [f"% {_one_line(line)}" for line in _remarks(results, record)]
    lines += [rf"\begin{{tabular}}{{{'l' * table.shape[1]}}}", r"\toprule", " & ".join(table.columns) + r" \\"]
    for cells, is_new_kind in zip(table.to_numpy(), kinds != kinds.shift(), strict=True):
        lines += [*([r"\midrule"] if is_new_kind else []), " & ".join(cells) + r" \\"]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def markdown(results: pd.DataFrame, metrics: Sequence[str], record: Mapping[str, str]) -> str:
    table = readable(results, metrics or FOR_A_PAGE, Markup(_for_markdown, "**{}**", "<sup>{}</sup>"))
    remarks = "".join(f"- {_for_markdown(line)}\n" for line in _remarks(results, record))
    return f"{table.to_markdown(index=False, disable_numparse=True)}\n\n{remarks}"


def _remarks(results: pd.DataFrame, record: Mapping[str, str]) -> list[str]:
    marks = [MARKS] if "map_beats" in results else []
    return [*marks, *notes(results), *(f"{name}: {value}" for name, value in record.items())]
