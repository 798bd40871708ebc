"""A trained captioner as users meet it: in Python, on the command line and inside MLflow."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from vlrepro.data.user_images import UserImage, find_user_image, open_user_image, unused_names
from vlrepro.engine.device import choose_device
from vlrepro.engine.weights import read_config
from vlrepro.errors import UserError
from vlrepro.families.captioner.benchmarks.items import caption
from vlrepro.families.captioner.reader import LIMIT, Reading
from vlrepro.families.captioner.scoring import Captioner, log_probs
from vlrepro.families.captioner.tree_figure import draw_panels, panel_of
from vlrepro.families.captioner.writing import BeamSearch
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows

_EXAMPLE = '{"image": "cup.png", "captions": ["a red cup", "a blue cup"]}'


@dataclass(frozen=True)
class _Query:
    image: UserImage
    readings: list[Reading]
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

    _example_row = _EXAMPLE
    _row_keys = "image", "captions"

    def __init__(self, folder: Path) -> None:
        self._model = Captioner.load(folder, choose_device())
        self._search = BeamSearch(**read_config(folder).get("search", {}))

    def caption(self, image: Any) -> str:
        """Writes one, if the decoder's order is sequential."""
        self._require_writer()
        query = _Query(find_user_image(image, Path(), "image"), [], "image")
        return self._model.write(self._encode(query)[1], self._search)[0]

    def _require_writer(self) -> None:
        if not self._model.writes:
            raise UserError(
                "This captioner only scores captions. To write them, train one with decoder.order "
                "sequential and decoder.learns_ends true, as the preset flickr8k-writer does."
            )

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """Rows come with their places, and are scored one by one so that none affects another."""
        queries = [self._query(row, beside, place) for row, place in rows]
        uses_left = Counter(query.image_key for query in queries)
        encoded: dict[Hashable, tuple[np.ndarray, Tensor]] = {}
        names = unused_names(out) if out else iter([])
        for query in queries:
            if (key := query.image_key) not in encoded:
                encoded[key] = self._encode(query)
            uses_left[key] -= 1
            pixels, features = encoded[key] if uses_left[key] else encoded.pop(key)
            result: dict[str, Any] = {}
            if not (readings := query.readings):
                (result["caption"],) = self._model.write(features, self._search)
                readings = self._model.reader.read([*filter(None, [result["caption"]])])
                if not readings or readings[0].is_cut:  # as from a barely trained model
                    yield result | {"scores": []}
                    continue
            (found,) = log_probs(self._model.decoder, features, [[one.tree for one in readings]])
            result["scores"] = [float(per_token.sum()) for per_token in found]
            if path := next(names, None):
                title = query.image.name if isinstance(query.image, Path) else ""
                labels = [f"caption {number + 1}" for number in range(len(found))]
                order = self._model.decoder.settings.scoring_order
                draw_panels([panel_of(title, pixels, labels, readings, found, order)], "", path)
                result["figure"] = str(path)
            yield result

    def _word_scores(self, row: Mapping[str, Any]) -> list[list[tuple[str, float]]]:
        """Each caption's words, with their log-probabilities."""
        query = self._query(row, Path(), "row 1")
        trees = [reading.tree for reading in query.readings]
        (found,) = log_probs(self._model.decoder, self._encode(query)[1], [trees])
        return [
            [
                *zip(
                    (word.text for word in reading.words),
                    reading.per_word(per_token).tolist(),
                    strict=True,
                )
            ]
            for reading, per_token in zip(query.readings, found, strict=True)
        ]

    def _query(self, row: Mapping[str, Any], beside: Path, place: str) -> _Query:
        image, given = find_user_image(row.get("image"), beside, place), row.get("captions")
        if given is None and self._model.writes:
            return _Query(image, [], place)
        given = given.tolist() if isinstance(given, np.ndarray) else given
        if not isinstance(given, list | tuple) or not given:
            raise UserError(f'{place}: "captions" must be a list of texts, as in {_EXAMPLE}.')
        captions = [caption(text, f"caption {n}", place) for n, text in enumerate(given, start=1)]
        reader = self._model.reader
        readings = reader.read(captions, [place] * len(captions))
        for number, reading in enumerate(readings, start=1):
            if reading.is_cut:
                raise UserError(
                    f"{place}: caption {number} has {sum(reading.token_counts)} pieces or more, "
                    f"and the model reads at most {reader.max_pieces}. Shorten it, or train with "
                    f"a higher {LIMIT}."
                )
        return _Query(image, readings, place)

    def _encode(self, query: _Query) -> tuple[np.ndarray, Tensor]:
        model = self._model
        image = open_user_image(
            query.image, model.background, model.encoder.image_size, query.place
        )
        pixels = model.square(image)
        return pixels, model.encoder.encode(pixels[None])
