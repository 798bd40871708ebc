"""Prepared images as the examples that `vlrepro.open_project` gives."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.prepared import Images, PreparedSplit
from vlrepro.io.layout import PREPARED


class OpenProject(Protocol):
    """What a family's `dataset` gets. The working folder may be any other than `folder`."""

    @property
    def folder(self) -> Path: ...

    @property
    def params(self) -> Any: ...


def read_images(images: Images, first: int, count: int = 1) -> Tensor:
    """Read consecutive stored images as (N, 3, H, W) float32 in [0, 1]."""
    pixels = torch.from_numpy(images.take(np.arange(first, first + count)))
    return pixels.movedim(-1, 1).contiguous() / 255


class CaptionedImages:
    """A split's examples, each an `image` (3, H, W) with all its `captions`."""

    text_key = "captions"

    def __init__(self, project: OpenProject, split: str) -> None:
        self._split = PreparedSplit(project.folder / PREPARED, split)

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, row: int) -> dict[str, Any]:
        split = self._split
        numbers = split.first_caption[row] + np.arange(split.caption_counts[row])
        (image,) = read_images(split.pixels, row)
        return {"image": image, self.text_key: [split.caption(number) for number in numbers]}


class LabelledImages(CaptionedImages):
    """The same for a family that reads the texts as an image's `labels`."""

    text_key = "labels"
