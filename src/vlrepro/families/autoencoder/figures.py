"""The figures: reconstructions, denoising, samples, interpolations and edits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.device import claim_device
from vlrepro.engine.randomness import Randomness, permutation
from vlrepro.engine.weights import read_config
from vlrepro.errors import say
from vlrepro.families.autoencoder.attributes import (
    attributes_of,
    known_attribute,
    without_fragments,
)
from vlrepro.families.autoencoder.model import NETWORK, Model, corrupt_held_out
from vlrepro.families.autoencoder.settings import Corruption, Params
from vlrepro.io.layout import MODELS, PREPARED, SAMPLE_FIGURES
from vlrepro.plotting.figures import grid_sheet, save_figure

_ROWS_PER_SAMPLER, _INTERPOLATIONS, _EDITS_BY_DEFAULT = 3, 6, 4
_OPENMOJI_EDIT = "dark skin tone", "light skin tone"  # towards, and from


def generate(params: Params) -> None:
    """Save the sheets, of held-out images if there are any."""
    settings = params.generate
    model = Model(MODELS, claim_device())
    edits, edited_from = _choose_edits(params, model.attributes)
    name: str = params.evaluate.split
    if not len(PreparedSplit(PREPARED, name)):
        name = "train"
    origin = f"Real images are from the {name} split, picked by seed {params.seed}."
    sheets = _Sheets(model, PreparedSplit(PREPARED, name), origin, settings.count, params.seed)
    trained_with = Corruption(**read_config(MODELS / NETWORK)["corruption"])
    figures = {
        "reconstructions": sheets.reconstructions(),
        "denoising": sheets.denoising(settings.corruption, trained_with),
        "samples": sheets.samples(),
        "interpolations": sheets.interpolations(settings.steps),
    }
    if edits:
        figures["edits"] = sheets.edits(edits, edited_from)
    for title, figure in figures.items():
        save_figure(figure, SAMPLE_FIGURES / f"{title}.png")
    say(f"Wrote {', '.join(figures)} in {SAMPLE_FIGURES}.")


def _choose_edits(params: Params, known: list[str]) -> tuple[list[str], str | None]:
    """Return the attributes to edit towards, and any that the edited images should have."""
    names, edited_from = params.generate.edits, params.generate.edit_images
    if names is None and params.data.source == "openmoji" and set(_OPENMOJI_EDIT) <= set(known):
        towards, start = _OPENMOJI_EDIT
        names = (towards,)
        if edited_from is None:
            edited_from = start
    elif names is None:
        names = tuple(without_fragments(known, _EDITS_BY_DEFAULT))
    edits = [known_attribute(name, known, "params.yaml: generate.edits") for name in names]
    if edited_from is None:
        return edits, None
    return edits, known_attribute(edited_from, known, "params.yaml: generate.edit_images")


def _label(corruption: Corruption) -> str:
    if corruption.kind == "none":
        return "no corruption"
    return f"{corruption.kind} {corruption.amount:g}"


@dataclass(frozen=True)
class _Sheets:
    """Lays out each figure as labelled rows of images."""

    model: Model
    split: PreparedSplit
    origin: str  # says where the images are from
    count: int  # in a row
    seed: int

    @property
    def _order(self) -> np.ndarray:
        return permutation(len(self.split), "shown", self.seed)

    def reconstructions(self) -> Image.Image:
        real = self.split.pixels.take(self._order[: self.count])
        lines = [("real", real), ("reconstructed", self.model.reconstruct(real))]
        return grid_sheet(lines, self.origin)

    def denoising(self, corruption: Corruption, trained_with: Corruption) -> Image.Image:
        rows = self._order[: self.count]
        real = self.split.pixels.take(rows)
        corrupted = corrupt_held_out(self.model, real, rows, corruption)
        lines = [
            ("real", real),
            (_label(corruption), corrupted),
            ("reconstructed", self.model.reconstruct(corrupted)),
        ]
        note = f"{self.origin} The model was trained with {_label(trained_with)}."
        return grid_sheet(lines, note)

    def samples(self) -> Image.Image:
        rng = Randomness.of(range(_ROWS_PER_SAMPLER * self.count), "samples", self.seed)
        lines: list[tuple[str, np.ndarray]] = []
        for sampler in self.model.samplers:
            first, *others = np.split(self.model.sample_pixels(sampler, rng), _ROWS_PER_SAMPLER)
            lines.append((sampler, first))
            lines += [("", row) for row in others]
        return grid_sheet(lines, f"The first samples of seed {self.seed}.")

    def interpolations(self, steps: int) -> Image.Image:
        pixels = self.split.pixels.take(np.resize(self._order, 2 * _INTERPOLATIONS))
        starts, ends = np.split(pixels, 2)
        start_codes, end_codes = self.model.encode(pixels).split(_INTERPOLATIONS)
        paths = self.model.interpolate(start_codes, end_codes, steps)
        lines = [
            ("", [start, *self.model.decode(path), end])
            for start, path, end in zip(starts, paths, ends, strict=True)
        ]
        return grid_sheet(lines, f"{self.origin} Between them, their codes and those in between.")

    def edits(self, attributes: Sequence[str], edited_from: str | None) -> Image.Image:
        rows = self._rows_with(edited_from) if edited_from else self._order
        real = self.split.pixels.take(rows[: self.count])
        codes = self.model.encode(real)
        lines = [("real", real), ("reconstructed", self.model.decode(codes))]
        for name in attributes:
            for strength, label in ((0.5, "halfway"), (1.0, f"→ {name}")):
                lines.append((label, self.model.decode(self.model.edit(codes, name, strength))))
        return grid_sheet(lines, f"{self.origin} Each is edited towards each attribute.")

    def _rows_with(self, attribute: str) -> np.ndarray:
        """Return the rows of the images that have `attribute`, or all rows if none has it."""
        labels, words = self.split.captions_by_image(), len(attribute.split())
        rows = [row for row in self._order if attribute in attributes_of(labels[row], words)]
        if not rows:
            say(f"No image of this split has {attribute!r}, so others are edited.")
            return self._order
        return np.array(rows)
