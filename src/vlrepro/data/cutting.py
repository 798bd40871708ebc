"""Stops a run in which too many captions are cut to fit, since a model never sees their ends.

`encode` checks before its long work. Only `evaluate` depends on `data.max_cut_share`, and checks
again, so that a change of that share is heeded without encoding or training anew.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vlrepro.data.settings import enough_share
from vlrepro.errors import UserError
from vlrepro.io.files import read_manifest

AFFECTS_RESULTS = False


def require_few_cut(
    tally: Sequence[int], most_share: float, limit: str, what: str = "captions"
) -> None:
    """`tally` counts the cut captions and all of them. `limit` is the param that cut them."""
    cut, total = tally
    if cut and cut / total > most_share:
        raise UserError(
            f"params.yaml: {cut} of {total} {what} are cut to fit "
            f"{limit}, and data.max_cut_share allows {most_share:g} of them. Shorten them, or "
            f"raise {limit} if the encoder can read more. To go on without their ends, set "
            f"data.max_cut_share to {enough_share(cut, total)}."
        )


def check_before_encoding(params: Any, limit: str, tally: Sequence[int]) -> None:
    """Read the share here, where no fingerprint follows."""
    require_few_cut(tally, params.data.max_cut_share, limit)


def check_encoded(folder: Path, most_share: float, limit: str) -> None:
    manifest = read_manifest(folder / "manifest.json", "Run `dvc repro encode` first.")
    require_few_cut(manifest.get("tallies", {}).get("cut", (0, 0)), most_share, limit)
