"""Lets a family suit a new project's params to the data that `init` was given."""

from dataclasses import replace
from itertools import islice
from typing import Any

from vlrepro.config.params import parse_yaml, validate_params
from vlrepro.config.schema import flatten
from vlrepro.data.rows import Rejected
from vlrepro.errors import UserError, say
from vlrepro.pipeline.family import Family

_ROWS, _REMOTE_ROWS = 5000, 50


def suited_to_data(family: Family, params_text: str, source: str) -> dict[str, Any]:
    """By dotted key. A source that cannot be read yet is no reason to make no project."""
    if not (family.reader and family.suit_data):
        return {}
    params: Any = validate_params(family.params_type, parse_yaml(params_text, ""), "params.yaml")
    try:
        opened = family.load(family.reader)(
            replace(params, data=replace(params.data, source=source))
        )
        rows = list(islice(opened.rows(), _REMOTE_ROWS if opened.remote else _ROWS))
    except UserError as error:
        say(
            f"Warning: {error}\nMend that in the project; `vlrepro inspect` there shows the result."
        )
        return {}
    usable = [row for row in rows if row.captions and not isinstance(row.image, Rejected)]
    is_all = len(rows) < _ROWS and not opened.remote
    pictures = len({row.name if row.is_link else row.place for row in usable}) if is_all else None
    return flatten(family.load(family.suit_data)(params, usable, pictures))
