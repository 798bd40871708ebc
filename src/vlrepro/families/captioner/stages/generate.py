"""Draws held-out images with true and false captions, and what the model makes of each word."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice, zip_longest

import numpy as np

from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.device import claim_device
from vlrepro.engine.randomness import permutation
from vlrepro.errors import say
from vlrepro.families.captioner.benchmarks.stored import GENERATED, StoredSet
from vlrepro.families.captioner.comparisons import Comparisons
from vlrepro.families.captioner.scoring import Captioner, log_probs
from vlrepro.families.captioner.settings import Params
from vlrepro.families.captioner.stages import BENCHMARKS, CAPTIONS, COMPARISONS
from vlrepro.families.captioner.tree_figure import draw_panels, panel_of
from vlrepro.io.layout import MODELS, PREPARED, SAMPLE_FIGURES
from vlrepro.io.textfiles import read_json_lines
from vlrepro.nn.resize import resized
from vlrepro.plotting.figures import Tile, contact_sheet, save_figure

_SHOWN_SIDE = 160  # so that a caption fits above
SHEET = SAMPLE_FIGURES / "samples.png"
Sample = tuple[
    str, np.ndarray, list[str]
]  # a title, an image, and captions with the true one first


def _from_sets(sets: list[StoredSet], seed: int) -> Iterator[Sample]:
    """Each set's parts in turn, swaps first, as they are what a bag of words cannot do."""
    by_part = defaultdict(list)
    for stored in sets:
        for number in permutation(len(stored.items), "samples", seed):
            by_part[stored.items[number].part, stored.name].append((stored, stored.items[number]))
    turns = zip_longest(*(by_part[key] for key in sorted(by_part, reverse=True)))
    for stored, item in filter(None, chain.from_iterable(turns)):
        origin = "generated scene" if stored.kind == GENERATED else stored.name
        title = ", ".join(filter(None, [origin, item.part, item.group]))
        yield title, stored.pixels.take(np.array(item.images[:1]))[0], item.captions


def _from_split(split: PreparedSplit, name: str, seed: int) -> Iterator[Sample]:
    """The false caption is another image's."""
    images = permutation(len(split), "samples", seed)
    for image, other in zip(images, np.roll(images, -1), strict=True):
        captions = [split.caption(split.first_caption[n]) for n in dict.fromkeys([image, other])]
        yield f"{name} image {image}", split.pixels.take(np.array([image]))[0], captions


def generate(params: Params) -> None:
    name, seed = params.evaluate.split, params.seed
    model = Captioner.load(MODELS, claim_device())
    split = PreparedSplit(PREPARED, name)
    samples = _from_sets(Comparisons.read(COMPARISONS).sets(BENCHMARKS, split, name), seed)
    shown = name if len(split) else "train"
    samples = chain(samples, _from_split(PreparedSplit(PREPARED, shown), shown, seed))
    order, panels = model.decoder.settings.scoring_order, []
    for title, pixels, captions in islice(samples, params.generate.count):
        readings, features = model.reader.read(captions), model.encoder.encode(pixels[None])
        (found,) = log_probs(model.decoder, features, [[one.tree for one in readings]])
        names = ["true", *["false"] * (len(captions) - 1)]
        panels.append(panel_of(title, pixels, names, readings, found, order))
    draw_panels(panels, f"Picked by seed, and scored in {order} order.", SHEET)
    say(f"Wrote {SHEET}.")
    if written := [row["model"] for _, row in read_json_lines(CAPTIONS)]:
        rows = permutation(len(split), "samples", seed)[: 3 * params.generate.count]
        pixels = resized(split.pixels.take(rows), _SHOWN_SIDE)
        cards = [Tile(written[row], [("", each)]) for row, each in zip(rows, pixels, strict=True)]
        title = f"The model's captions for {name} images, picked by seed {seed}."
        save_figure(contact_sheet(cards, title, 900), SAMPLE_FIGURES / "captions.png")
