"""Counts of what the data lost or shares across splits, on their way to a model's card.

A stage puts `"tallies": {NAME: [count, total]}` in its data's manifest or its network's config.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vlrepro.io.files import read_manifest

TALLIES = "data_tallies"  # in a model's config.json
_WORDING = {
    "rejected": "{:,} of the source's {:,} rows were rejected.",
    "cut": "{:,} of {:,} texts were cut to fit.",
    "copies_left_out": "{:,} of {:,} training items were left out, as copies of held-out ones.",
    "near_copies": "{:,} of {:,} held-out items have a near copy in training.",
}


def gather_tallies(
    folders: Iterable[str], networks: Iterable[Mapping[str, Any]]
) -> dict[str, Sequence[int]]:
    """Collect those of the data `folders` and the `networks`. Of two alike, the larger stands."""
    paths = (Path(folder, "manifest.json") for folder in folders if folder.startswith("data/"))
    manifests = [read_manifest(path, "Run `dvc repro`.") for path in paths if path.is_file()]
    found = (pair for each in (*manifests, *networks) for pair in each.get("tallies", {}).items())
    return dict(sorted(found))


def describe_tallies(tallies: Mapping[str, Sequence[int]]) -> list[str]:
    return [words.format(*tallies[name]) for name, words in _WORDING.items() if name in tallies]
