"""A trained sign model as users meet it: in Python, on the command line and inside MLflow."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vlrepro.data.given import unused_names
from vlrepro.engine.device import choose_device
from vlrepro.errors import UserError, say
from vlrepro.families.sign.animation import Scene, animate
from vlrepro.families.sign.clips import checked, find_array, read_array
from vlrepro.families.sign.reader import Reader
from vlrepro.families.sign.sources import signer_of
from vlrepro.io.serving import about_a_file
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows

_FRAMES_PER_SECOND = 25


class Predictor(BasePredictor):
    """What `vlrepro.load` returns for a sign model.

    For each row, `predict` gives its `gloss`, the `frames` that mark each, and any translated
    `text`. A row has `keypoints`, an array of frames × joints × 2 or 3 or the path of one, and may
    have `signer`. If `out` names a folder, `figure` is the path of an animation in it.
    """

    _row_keys = "keypoints", "signer"

    def __init__(self, folder: Path) -> None:
        self._reader = Reader.load(folder, choose_device())
        self._design = self._reader.recognition.design

    def _array(self, row: Mapping[str, Any], beside: Path, place: str) -> np.ndarray:
        if not isinstance(row, Mapping):
            raise UserError(f'{place}: a row must be a mapping, such as {{"keypoints": "a.npy"}}.')
        given = row.get("keypoints")
        if isinstance(given, list | tuple) or hasattr(given, "shape"):
            return checked(given, f"{place}: the array")
        path = find_array(given, beside, place)
        try:
            return read_array(path, place)
        except (UserError, OSError) as error:
            raise about_a_file(place, str(error).removeprefix(f"{place}: ")) from None

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """Every row is checked before any result."""
        form = self._design.form
        for row, place in rows:
            array = self._array(row, beside, place)
            is_blank = not form.whole(array, place)[..., 2].any()
            if doubt := form.doubt(array) or is_blank * "has no detected point":
                say(f"Warning: {place} {doubt}.")
            signer, habits = signer_of(row, place), self._design.poses.habits
            if len(habits) > 1 and (not signer or signer not in habits):
                say(f"Warning: {place} names no training signer, so is normalised like them all.")
        names = unused_names(out, ".gif") if out else iter([])
        for row, place in rows:
            clip = form.whole(self._array(row, beside, place), place)
            reading = self._reader.read(clip, signer_of(row, place))
            result: dict[str, Any] = {"gloss": " ".join(reading.glosses), "frames": reading.frames}
            if reading.text is not None:
                result["text"] = reading.text
            if path := next(names, None):
                animate([Scene(clip, reading)], self._design.poses, "", _FRAMES_PER_SECOND, path)
                result["figure"] = str(path)
            yield result
