"""What the PHOENIX evaluations do to a gloss sequence before they score it.

Published figures depend on every quirk here, such as `A B C D` becoming `A B+C+D`.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Literal, assert_never

from vlrepro.errors import UserError

Protocol = Literal["plain", "phoenix-2014", "phoenix-2014t"]
_Rules = Sequence[tuple[str, str]]

_WIE_AUSSEHEN = ("WIE AUSSEHEN", "WIE-AUSSEHEN")
_FINGERSPELLING: _Rules = [
    (r"^([A-Z]) ([A-Z][ +])", r"\1+\2"),
    (r"[ +]([A-Z]) ([A-Z] )", r" \1+\2"),
    *[(r"([ +][A-Z]) ([A-Z][ +])", r"\1+\2")] * 3,
    (r"([ +]SCH) ([A-Z][ +])", r"\1+\2"),
    (r"([ +]NN) ([A-Z][ +])", r"\1+\2"),
    (r"([ +][A-Z]) (NN[ +])", r"\1+\2"),
    (r"([ +][A-Z]) ([A-Z])$", r"\1+\2"),
]
_REPEATS: _Rules = [(" +", " "), *[(r"(?<![\w-])([A-Z]+) \1(?![\w-])", r"\1")] * 4]
_PHOENIX_2014: _Rules = [
    *[(prefix, "") for prefix in ("loc-", "cl-", "qu-", "poss-", "lh-")],
    ("S0NNE", "SONNE"),
    ("HABEN2", "HABEN"),
    *[(mark, "") for mark in ("__EMOTION__", "__PU__", "__LEFTHAND__")],
    _WIE_AUSSEHEN,
    (r"ZEIGEN(?= |$)", "ZEIGEN-BILDSCHIRM"),
    *_FINGERSPELLING,
    (r"([A-Z]{2})RAUM", r"\1"),
    ("-PLUSPLUS", ""),
    *_REPEATS,
]
_PHOENIX_2014T: _Rules = [
    *[(mark, "") for mark in ("__LEFTHAND__", "__EPENTHESIS__", "__EMOTION__")],
    (r"\b__[^_ ]*__\b", ""),
    *[(rf"\b{prefix}([^ ]*\w)", r"\1") for prefix in ("loc-", "cl-")],
    (r"\b([^ ]*)-PLUSPLUS\b", r"\1"),
    (r"\b([A-Z]+)RAUM\b", r"\1"),
    _WIE_AUSSEHEN,
    *_FINGERSPELLING,
    *_REPEATS,
]


def _rewritten(glosses: str, rules: _Rules) -> str:
    glosses = glosses.strip()
    for pattern, replacement in rules:
        glosses = re.sub(pattern, replacement, glosses)
    return " ".join(" ".join(token for token, _ in groupby(glosses.split(" "))).split())


def clean(glosses: str, protocol: Protocol, place: str) -> str:
    """Rewrite a gloss sequence as the `protocol` does before scoring it."""
    match protocol:
        case "plain":
            return " ".join(glosses.split())
        case "phoenix-2014t":
            return _rewritten(glosses, _PHOENIX_2014T)
        case "phoenix-2014":
            if "__EPENTHESIS__" in glosses:
                raise UserError(
                    f"{place}: the phoenix-2014 protocol does not allow __EPENTHESIS__. Remove it, "
                    "or use the protocol phoenix-2014t, which deletes it."
                )
            return _rewritten(glosses, _PHOENIX_2014)
        case _:
            assert_never(protocol)
