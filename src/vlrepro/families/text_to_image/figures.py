"""The contact sheets of `generate` and `evaluate`."""

from itertools import islice

import numpy as np
from PIL import Image

from vlrepro.engine.randomness import permutation
from vlrepro.errors import say
from vlrepro.families.text_to_image.image_sets import ImageSets
from vlrepro.families.text_to_image.model import TextToImageModel
from vlrepro.families.text_to_image.requests import repeated_requests
from vlrepro.families.text_to_image.settings import GenerateSettings
from vlrepro.io.layout import SAMPLE_FIGURES
from vlrepro.metrics.pixels import Neighbours
from vlrepro.plotting.figures import Tile, contact_sheet, save_figure

SHEET = SAMPLE_FIGURES / "samples.png"
_HELD_OUT_TILES = 24
_MEMORISATION_TILES = 12


def save_prompt_sheet(model: TextToImageModel, settings: GenerateSettings, first_seed: int) -> None:
    """Sample each prompt with rising seeds, and save a sheet with every level of a cascade."""
    placed = [(prompt, "params.yaml: generate.prompts") for prompt in settings.prompts]
    samples = model.sample(repeated_requests(placed, first_seed, settings.count))
    tiles = []
    for prompt in settings.prompts:
        images = [
            (f"{image.width} px, seed {seed}", image)
            for seed, sample in enumerate(islice(samples, settings.count), start=first_seed)
            for image in sample.levels
        ]
        tiles.append(Tile(prompt, images))
    sampling = model.sampling
    title = f"Sampler {sampling.sampler}, steps {sampling.steps}, guidance {sampling.guidance}."
    save_figure(contact_sheet(tiles, title), SHEET)
    say(f"Wrote {SHEET}.")


def held_out_sheet(sets: ImageSets) -> Image.Image:
    """Show the samples for some held-out captions beside their real images."""
    pool = sets.prompts or sets.subset
    shown = permutation(len(pool), "shown", sets.seed)[:_HELD_OUT_TILES]
    captions = [pool[index] for index in shown]
    columns = {
        **sets.rivals(captions),
        "sample": sets.samples(captions),
        **sets.ceilings(sets.held_out, sets.image_of[captions]),
        "real": sets.real(captions),
    }
    tiles = [
        Tile(text, [(name, images[row]) for name, images in columns.items()])
        for row, text in enumerate(sets.texts(captions))
    ]
    title = f"Prompts from the {sets.settings.split} split, picked by seed {sets.seed}."
    return contact_sheet(tiles, title)


def memorisation_sheet(sets: ImageSets, nearest: Neighbours, count: int) -> Image.Image:
    """Show the samples that are nearest to a training image, beside that image.

    `nearest` starts with the neighbours of the subset's first `count` samples.
    """
    tiles = []
    for index in np.argsort(nearest.distances[:count], kind="stable")[:_MEMORISATION_TILES]:
        caption, neighbour = sets.subset[index], nearest.rows[index]
        its_caption = sets.training_captions[sets.train.prepared.first_caption[neighbour]]
        images = [
            ("sample", sets.samples([caption])[0]),
            (f"training, {nearest.distances[index]:.3f} away", sets.training([neighbour])[0]),
        ]
        tiles.append(Tile(f"{sets.captions[caption]} | {its_caption}", images))
    title = f"Of {count} samples, those nearest to a training image: prompt | its caption."
    return contact_sheet(tiles, title)
