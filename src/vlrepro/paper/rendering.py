"""Users' text stays text: in LaTeX, in Markdown, and in a spreadsheet that opens a CSV file."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_JOINERS = "\u200c\u200d"  # part of the spelling in Persian, and of emoji
_LATEX = {
    **{sign: f"\\{sign}" for sign in "%_&#${}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    # After `\\` or a rule, LaTeX would read these as options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "−": "$-$",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "→": r"$\rightarrow$",
}


def _one_line(text: object) -> str:
    return " ".join(
        "".join(c if c.isprintable() or c in _JOINERS else " " for c in str(text)).split()
    )


def latex(text: object) -> str:
    return re.sub(r"([-,])(?=\1)", r"\1{}", "".join(_LATEX.get(c, c) for c in _one_line(text)))


def markdown(text: object) -> str:
    """For the inside of a line."""
    escaped = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str) or re.fullmatch(r"-\d+(\.\d+)?(e[-+]?\d+)?", value):
        return value
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def render(name: str, values: dict[str, Any]) -> str:
    options: dict[str, Any] = {"autoescape": True}
    if name.endswith(".md"):
        options = {"finalize": markdown}
    elif name.endswith(".tex"):  # whose braces and percent signs are Jinja's own marks
        marks = {"block": ("<%", "%>"), "variable": ("<<", ">>"), "comment": ("<#", "#>")}
        options = {"finalize": latex}
        for kind, (start, end) in marks.items():
            options |= {f"{kind}_start_string": start, f"{kind}_end_string": end}
    environment = Environment(
        loader=PackageLoader("vlrepro.paper"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
    return environment.get_template(name).render(values)
