"""The figures: reconstructions, denoising, the samplers, interpolations and edits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.randomness import Randomness, permutation
from vlrepro.errors import say
from vlrepro.families.autoencoder.attributes import attributes_of
from vlrepro.families.autoencoder.coding import Model
from vlrepro.families.autoencoder.settings import Corruption
from vlrepro.plotting.figures import grid_sheet

_SAMPLE_ROWS, _PATHS = 3, 6


@dataclass(frozen=True)
class Sheets:
    model: Model
    split: PreparedSplit
    origin: str  # says where the images are from
    count: int  # in a row
    seed: int

    @property
    def _order(self) -> np.ndarray:
        return permutation(len(self.split), "shown", self.seed)

    def _through(self, pixels: np.ndarray) -> np.ndarray:
        return self.model.coder.decode(self.model.coder.encode(pixels))

    def reconstructions(self) -> Image.Image:
        real = self.split.pixels.take(self._order[: self.count])
        return grid_sheet([("real", real), ("reconstructed", self._through(real))], self.origin)

    def denoising(self, corruption: Corruption, trained_with: Corruption) -> Image.Image:
        rows = self._order[: self.count]
        real = self.split.pixels.take(rows)
        given = self.model.coder.corrupted(real, rows, corruption)
        lines = [("real", real), (str(corruption), given), ("reconstructed", self._through(given))]
        return grid_sheet(lines, f"{self.origin} The model was trained with {trained_with}.")

    def samples(self) -> Image.Image:
        rng, lines = Randomness.of(range(_SAMPLE_ROWS * self.count), "samples", self.seed), []
        for sampler in self.model.samplers:
            rows = np.split(self.model.draw(sampler, rng), _SAMPLE_ROWS)
            lines += [("" if number else sampler, row) for number, row in enumerate(rows)]
        return grid_sheet(lines, f"The first samples of seed {self.seed}.")

    def interpolations(self, steps: int) -> Image.Image:
        ends = self.split.pixels.take(np.resize(self._order, 2 * _PATHS))
        codes = self.model.coder.encode(ends)
        paths = self.model.path(codes[:_PATHS], codes[_PATHS:], steps)
        lines = [
            ("", [first, *self.model.coder.decode(path), second])
            for first, path, second in zip(ends[:_PATHS], paths, ends[_PATHS:], strict=True)
        ]
        return grid_sheet(lines, f"{self.origin} Between them, their codes and those in between.")

    def edits(self, attributes: Sequence[str], wanted: str | None) -> Image.Image:
        """Of images that have the attribute `wanted`, where there are any."""
        rows, labels, model = self._order, self.split.captions_by_image(), self.model
        if wanted:
            having = [r for r in rows if wanted in attributes_of(labels[r], len(wanted.split()))]
            if not having:
                say(f"No image of this split has {wanted!r}, so others are edited.")
            rows = np.array(having) if having else rows
        real = self.split.pixels.take(rows[: self.count])
        codes = model.coder.encode(real)
        lines = [("real", real), ("reconstructed", model.coder.decode(codes))]
        for name in attributes:
            for strength, label in ((0.5, "halfway"), (1.0, f"→ {name}")):
                edited = model.edited(codes, model.attributes.index(name), strength)
                lines.append((label, model.coder.decode(edited)))
        return grid_sheet(lines, f"{self.origin} Each is edited towards each attribute.")
