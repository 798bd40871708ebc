"""The sheets of pictures that go with the scores."""

import numpy as np
from PIL import Image

from vlrepro.engine.randomness import permutation
from vlrepro.families.text_to_image.evaluation import Evaluation
from vlrepro.metrics.pixels import Neighbours
from vlrepro.plotting.figures import Tile, contact_sheet

_SHOWN = 24


def held_out_sheet(evaluation: Evaluation) -> Image.Image:
    pool, seed = evaluation.prompts or evaluation.subset, evaluation.seed
    captions = [pool[index] for index in permutation(len(pool), "shown", seed)[:_SHOWN]]
    columns = {
        **evaluation.rivals(captions),
        "sample": evaluation.samples(captions),
        **evaluation.ceilings(evaluation.held_out, evaluation.image_of[captions]),
        "real": evaluation.real(captions),
    }
    cards = [
        Tile(text, [(name, pictures[row]) for name, pictures in columns.items()])
        for row, text in enumerate(evaluation.texts(captions))
    ]
    title = f"Prompts from the {evaluation.settings.split} split, picked by seed {seed}."
    return contact_sheet(cards, title)


def memorisation_sheet(evaluation: Evaluation, found: Neighbours, count: int) -> Image.Image:
    """`found` starts with the neighbours of the subset's first `count` samples."""
    cards = []
    for index in np.argsort(found.distances[:count], kind="stable")[: _SHOWN // 2]:
        caption, image = evaluation.subset[index], found.rows[index]
        theirs = evaluation.training_captions[evaluation.train.prepared.first_caption[image]]
        pictures = [
            ("sample", evaluation.samples([caption])[0]),
            (f"training, {found.distances[index]:.3f} away", evaluation.training([image])[0]),
        ]
        cards.append(Tile(f"{evaluation.captions[caption]} | {theirs}", pictures))
    title = f"Of {count} samples, those nearest to a training image: prompt | its caption."
    return contact_sheet(cards, title)
