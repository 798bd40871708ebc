"""A trained captioner as users meet it: in Python, on the command line and inside MLflow."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from vlrepro.data.user_images import UserImage, find_user_image, unused_names
from vlrepro.engine.device import choose_device
from vlrepro.engine.weights import read_config
from vlrepro.errors import UserError
from vlrepro.families.captioner.beam_search import BeamSearch
from vlrepro.families.captioner.figures import panel_of, save_panels
from vlrepro.families.captioner.model import DECODER, IMAGE_ENCODER, Captioner
from vlrepro.families.captioner.reader import Reading
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows, Row


@dataclass(frozen=True)
class _Query:
    """A row that has been checked."""

    image: UserImage
    readings: list[Reading]  # none, if the model is to write a caption
    place: str

    @property
    def image_key(self) -> Hashable:
        return id(self.image) if isinstance(self.image, Image.Image) else self.image


class Predictor(BasePredictor):
    """What `vlrepro.load` returns for a captioner.

    For each row with an `image` and `captions`, `predict` gives their log-likelihoods as `scores`.
    A model that writes gives a row without `captions` its own, as `caption`, and scores that.
    An image is a path, a PIL image, or a file's content as bytes or in base64. If `out` names a
    folder, `figure` is the path of a PNG in it that shows each word's log-probability.
    """

    _example_row = '{"image": "cup.png", "captions": ["a red cup", "a blue cup"]}'
    _row_keys = "image", "captions"

    def __init__(self, folder: Path) -> None:
        self.inner = Captioner.load(folder, choose_device())
        self._search = BeamSearch(**read_config(folder).get("search", {}))

    def caption(self, image: Any) -> str:
        """Write a caption for an image. Only a decoder in sequential order can."""
        self.inner.require_writer()
        _, features = self.inner.encode_image(find_user_image(image, Path(), "image"), "image")
        return self.inner.write(features, self._search)[0]

    def _parts(self) -> dict[str, object]:
        return {DECODER: self.inner.decoder, IMAGE_ENCODER: self.inner.encoder}

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """Score the rows one by one, so that none affects another."""
        queries = [self._query(row, beside, place) for row, place in rows]
        paths = unused_names(out) if out else iter([])
        for query, pixels, features in self._encoded(queries):
            result: dict[str, Any] = {}
            readings = query.readings
            if not readings:
                (caption,) = self.inner.write(features, self._search)
                result["caption"] = caption
                readings = self.inner.reader.read([caption] if caption else [])
                if not readings or readings[0].is_cut:  # as from a barely trained model
                    yield result | {"scores": []}
                    continue
            found = self.inner.score(features, readings)
            result["scores"] = [float(per_token.sum()) for per_token in found]
            if path := next(paths, None):
                title = query.image.name if isinstance(query.image, Path) else ""
                names = [f"caption {number + 1}" for number in range(len(found))]
                order = self.inner.decoder.settings.scoring_order
                save_panels([panel_of(title, pixels, names, readings, found, order)], "", path)
                result["figure"] = str(path)
            yield result

    def _query(self, row: Row, beside: Path, place: str) -> _Query:
        image = find_user_image(row.get("image"), beside, place)
        captions = row.get("captions")
        if captions is None and self.inner.writes:
            return _Query(image, [], place)
        if isinstance(captions, np.ndarray):
            captions = captions.tolist()
        if not isinstance(captions, list | tuple) or not captions:
            raise UserError(
                f'{place}: "captions" must be a list of texts, as in {self._example_row}.'
            )
        return _Query(image, self.inner.read_captions(captions, place), place)

    def _encoded(self, queries: list[_Query]) -> Iterator[tuple[_Query, np.ndarray, Tensor]]:
        """Yield each query with its pixels and features, which are kept until their last use."""
        uses_left = Counter(query.image_key for query in queries)
        kept: dict[Hashable, tuple[np.ndarray, Tensor]] = {}
        for query in queries:
            key = query.image_key
            if key not in kept:
                kept[key] = self.inner.encode_image(query.image, query.place)
            uses_left[key] -= 1
            pixels, features = kept[key] if uses_left[key] else kept.pop(key)
            yield query, pixels, features
