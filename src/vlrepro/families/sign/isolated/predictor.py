"""A trained classifier as users meet it: in Python, on the command line and inside MLflow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vlrepro.data.user_images import unused_names
from vlrepro.engine.device import choose_device
from vlrepro.engine.precision import inference
from vlrepro.engine.weights import load_weights
from vlrepro.errors import UserError
from vlrepro.families.sign.animation import FRAMES_PER_SECOND, Scene, animate
from vlrepro.families.sign.isolated.design import CLASSIFIER, Design
from vlrepro.families.sign.isolated.network import shares_of
from vlrepro.families.sign.reader import Reading
from vlrepro.families.sign.rows import ROW_KEYS, clips_of
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows

TOP = 5


class Predictor(BasePredictor):
    """What `vlrepro.load` returns for a model of isolated signs.

    It takes the sign family's rows. A result has the likeliest `gloss`, and the five likeliest
    `glosses` with their `probabilities`. If `out` names a folder, `figure` is an animation's path.
    """

    _example_row = '{"keypoints": "a.npy"}'
    _row_keys = ROW_KEYS

    def __init__(self, folder: Path) -> None:
        self._design, self._device = Design.read(folder / CLASSIFIER), choose_device()
        self._network = self._design.build()
        load_weights(self._network, folder / CLASSIFIER)
        self._network.to(self._device).eval()

    @inference()
    def _ranked(self, clip: np.ndarray, signer: str | None) -> dict[str, Any]:
        """One clip at a time, so that no other can change its result by a rounding."""
        frames = self._design.plain(self._design.poses.normalised(clip, signer))
        shares = shares_of(self._network(torch.from_numpy(frames)[None].to(self._device)))[0].cpu()
        if not shares.isfinite().all():
            raise UserError("The network gives no finite score. Check the clip's coordinates.")
        best = shares.argsort(descending=True, stable=True)[:TOP]
        glosses = [self._design.signs[number] for number in best.tolist()]
        return {"gloss": glosses[0], "glosses": glosses, "probabilities": shares[best].tolist()}

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        names, poses = unused_names(out, ".gif") if out else iter([]), self._design.poses
        for clip, signer in clips_of(rows, self._design.form, poses, beside):
            result = self._ranked(clip, signer)
            if path := next(names, None):
                animate([scene_of(clip, result["gloss"])], poses, "", FRAMES_PER_SECOND, path)
                result["figure"] = str(path)
            yield result


def scene_of(clip: np.ndarray, gloss: str, label: str | None = None) -> Scene:
    return Scene(clip, Reading([gloss], [len(clip) // 2], None), label)
