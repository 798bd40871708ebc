"""A trained captioner as users meet it: in Python, on the command line and inside MLflow."""

import base64
import binascii
import io
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from vlrepro.captioner.benchmarks.items import caption
from vlrepro.captioner.reader import Reading
from vlrepro.captioner.scoring import Captioner, log_probs
from vlrepro.captioner.tree_figure import draw_panels, panel_of
from vlrepro.data.images import as_upright_rgb, decode, read_image_file
from vlrepro.data.resize import MOST_SHRINKING
from vlrepro.data.rows import Rejected
from vlrepro.engine.device import choose_device
from vlrepro.errors import UserError, first_line

_EXAMPLE = '{"image": "cup.png", "captions": ["a red cup", "a blue cup"]}'
_Placed = Sequence[tuple[Mapping[str, Any], str]]


@dataclass(frozen=True)
class _Query:
    image: Path | bytes | Image.Image
    readings: list[Reading]
    place: str

    @property
    def image_key(self) -> Hashable:
        return id(self.image) if isinstance(self.image, Image.Image) else self.image


def _image_of(value: Any, beside: Path, place: str) -> Path | bytes | Image.Image:
    if isinstance(value, Image.Image | bytes):
        return value
    if not isinstance(value, str | os.PathLike) or not (name := os.fsdecode(value).strip()):
        raise UserError(f'{place}: "image" must be the path of a file, as in {_EXAMPLE}.')
    for spelling in (name, name.replace("\\", "/")):
        path = beside / os.path.expanduser(spelling)  # noqa: PTH111  (pathlib's can raise)
        if os.path.isfile(path):  # noqa: PTH113
            return path.resolve()
    try:
        content = base64.b64decode("".join(name.split()), validate=True)
        Image.open(io.BytesIO(content))
    except (binascii.Error, ValueError, OSError, Image.DecompressionBombError):
        raise UserError(
            f"{place}: the image {name[:200]!r} is no file. Paths start from {beside.resolve()}."
        ) from None
    return content


class Predictor:
    """What `vlrepro.load` returns for a captioner."""

    def __init__(self, folder: Path) -> None:
        self._model = Captioner.load(folder, choose_device())

    def predict(
        self, rows: Iterable[Mapping[str, Any]], out: str | os.PathLike[str] | None = None
    ) -> list[dict[str, Any]]:
        """For each row with an `image` and `captions`, their log-likelihoods as `scores`.

        An image is a path, a PIL image, or a file's content as bytes or in base64. If `out` names a
        folder, `figure` is the path of a PNG in it that shows each word's log-probability.
        """
        placed = [(row, f"row {number}") for number, row in enumerate(rows, start=1)]
        return list(self._predict_file(placed, Path(), None if out is None else Path(out)))

    def _predict_file(
        self, rows: _Placed, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """Rows come with their places, and are scored one by one so that none affects another."""
        queries = [self._query(row, beside, place) for row, place in rows]
        uses_left = Counter(query.image_key for query in queries)
        encoded: dict[Hashable, tuple[np.ndarray, Tensor]] = {}
        names = (out.resolve() / f"{number:05d}.png" for number in count()) if out else iter([])
        for query in queries:
            if (key := query.image_key) not in encoded:
                encoded[key] = self._encode(query)
            uses_left[key] -= 1
            pixels, features = encoded[key] if uses_left[key] else encoded.pop(key)
            trees = [reading.tree for reading in query.readings]
            (found,) = log_probs(self._model.decoder, features, [trees])
            result: dict[str, Any] = {"scores": [float(pieces.sum()) for pieces in found]}
            if path := next((name for name in names if not name.exists()), None):
                title = query.image.name if isinstance(query.image, Path) else ""
                labels = [f"caption {number + 1}" for number in range(len(found))]
                order = self._model.decoder.settings.scoring_order
                draw_panels(
                    [panel_of(title, pixels, labels, query.readings, found, order)], "", path
                )
                result["figure"] = str(path)
            yield result

    def _query(self, row: Mapping[str, Any], beside: Path, place: str) -> _Query:
        if not isinstance(row, Mapping):
            raise UserError(f"{place}: a row must be a mapping, such as {_EXAMPLE}.")
        image, given = _image_of(row.get("image"), beside, place), row.get("captions")
        given = given.tolist() if isinstance(given, np.ndarray) else given
        if not isinstance(given, list | tuple) or not given:
            raise UserError(f'{place}: "captions" must be a list of texts, as in {_EXAMPLE}.')
        captions = [caption(text, f"caption {n}", place) for n, text in enumerate(given, start=1)]
        reader = self._model.reader
        readings = reader.read(captions, [place] * len(captions))
        for number, reading in enumerate(readings, start=1):
            if reading.is_cut:
                raise UserError(
                    f"{place}: caption {number} has {sum(reading.piece_counts)} pieces, and the "
                    f"model reads at most {reader.max_pieces}. Shorten it, or train with a higher "
                    "text.max_pieces."
                )
        return _Query(image, readings, place)

    def _encode(self, query: _Query) -> tuple[np.ndarray, Tensor]:
        model, given = self._model, query.image
        try:
            if isinstance(given, Image.Image):
                image = as_upright_rgb(given, model.background)
            else:
                content = read_image_file(given) if isinstance(given, Path) else given
                image = decode(content, model.background, MOST_SHRINKING * model.encoder.image_size)
            if not min(image.size):
                raise Rejected("no pixels")
        except (Rejected, OSError, ValueError) as reason:
            name = given if isinstance(given, Path) else "the image"
            raise UserError(
                f"{query.place}: {name} cannot be used: {first_line(reason)}. "
                "Save it again as PNG or JPEG."
            ) from None
        pixels = model.square(image)
        return pixels, model.encoder.encode(pixels[None])
