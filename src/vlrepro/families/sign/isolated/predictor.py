"""A trained classifier as users meet it: in Python, on the command line and inside MLflow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vlrepro.data.user_images import unused_names
from vlrepro.engine.device import choose_device
from vlrepro.families.sign.animation import PREDICTION_FRAME_RATE, Scene, animate
from vlrepro.families.sign.isolated.model import CLASSIFIER, Model
from vlrepro.families.sign.rows import ROW_KEYS, clips_of
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows


class Predictor(BasePredictor):
    """What `vlrepro.load` returns for a model of isolated signs.

    It takes the sign family's rows. A result has the likeliest `gloss`, and the five likeliest
    `glosses` with their `probabilities`. If `out` names a folder, `figure` is an animation's path.
    """

    _example_row = '{"keypoints": "a.npy"}'
    _row_keys = ROW_KEYS

    def __init__(self, folder: Path) -> None:
        self.inner = Model(folder, choose_device())

    def _parts(self) -> dict[str, object]:
        return {CLASSIFIER: self.inner.network}

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        paths = unused_names(out, ".gif") if out else iter([])
        form, poses = self.inner.config.form, self.inner.config.poses
        for clip, signer in clips_of(rows, form, poses, beside):
            result = self.inner.classify(clip, signer)
            if path := next(paths, None):
                animate([scene_of(clip, result["gloss"])], poses, "", PREDICTION_FRAME_RATE, path)
                result["figure"] = str(path)
            yield result


def scene_of(clip: np.ndarray, gloss: str, label: str | None = None) -> Scene:
    """Mark the one sign in the middle of its clip."""
    return Scene(clip, [gloss], [len(clip) // 2], label=label)
