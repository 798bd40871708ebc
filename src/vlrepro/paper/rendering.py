"""Fills in a template. Every value is escaped for the template's language."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from vlrepro.paper.text import latex, markdown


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
