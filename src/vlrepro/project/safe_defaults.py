"""Brings a `params.yaml` from before version 0.3.0 to the defaults that replaced unsafe ones."""

import json
import re
from functools import reduce
from operator import getitem
from typing import Any

from vlrepro.config.params import parse_yaml
from vlrepro.config.schema import flatten
from vlrepro.project.presets import SPLIT, TUNING_SPLIT

SINCE = "0.3.0"
# Each key's old default, and what today's achieves.
_UNSAFE = {
    SPLIT: ("test", "choosing settings leaves the test split unseen"),
    "data.max_rejected_share": ("0.5", "a local source may lose at most 5% of its rows"),
    "data.split_by": ("clip", "new signers are held out wherever they are named"),
}


def with_safe_defaults(text: str, history: str, preset: str) -> tuple[str, list[str]]:
    """Replaces each old default that the user never chose. Also returns what to tell them.

    A value was chosen if the file's `history`, as git's patches, shows another. `preset` is the
    family's default. It is empty for a user's own family, whose `data` keys mean what they choose.
    """
    messages, todays = [], flatten(parse_yaml(preset, "") or {}) | {SPLIT: TUNING_SPLIT}
    for key, (old, effect) in _UNSAFE.items():
        params, (*parents, name) = parse_yaml(text, "params.yaml"), key.split(".")
        new = json.dumps(todays.get(key, old)).strip('"')
        if str(flatten(params).get(key)) != old or new == old:
            continue
        earlier = re.findall(rf"""^[+-](?:[^#\n]*[ {{,])?{name}: *["']?([\w.]+)""", history, re.M)
        if set(earlier) <= {old}:
            text = _replaced(text, reduce(getitem, parents, params), name, new)
            messages.append(f"{key} is now {new}, so that {effect}. It was {old}.")
        else:
            messages.append(f"{key} stays {old}, as you set it. With {new}, the default, {effect}.")
    return text, messages


def _replaced(text: str, section: Any, name: str, value: str) -> str:
    """Changes one value in place, and no other character."""
    lines, (row, column) = text.split("\n"), section.lc.value(name)
    lines[row] = lines[row][:column] + re.sub(r"^[^\s,}]+", value, lines[row][column:])
    return "\n".join(lines)
