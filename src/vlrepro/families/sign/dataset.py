"""The prepared clips as the examples that `vlrepro.open_project` gives."""

from typing import Any

import torch

from vlrepro.data.datasets import OpenProject
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.io.layout import PREPARED


class LabelledClips:
    """A split's examples: `keypoints` (T, joints, channels), the number of `frames`, and labels.

    A label that a clip lacks is an empty text.
    """

    def __init__(self, project: OpenProject, split: str) -> None:
        self._split = ClipSplit(project.folder / PREPARED, split)

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, row: int) -> dict[str, Any]:
        clip = torch.tensor(self._split.clips[row], dtype=torch.float32)
        labels = {key: text or "" for key, text in self._split.rows[row]._asdict().items()}
        return {"keypoints": clip, "frames": len(clip), **labels}
