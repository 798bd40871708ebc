"""Fills `data/comparisons`. No decoder has a part in it, so a sweep works it out once."""

import numpy as np
import torch

from vlrepro.data.image_features import ComputedFeatures
from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.randomness import permutation
from vlrepro.errors import UserError, say
from vlrepro.families.captioner.baselines import borrowed_captions, fitted_regression, summaries
from vlrepro.families.captioner.benchmarks.swaps import swap_items
from vlrepro.families.captioner.comparisons import Comparisons, other_images
from vlrepro.families.captioner.encoded import Encodings
from vlrepro.families.captioner.outside import cosines, outside_scorer
from vlrepro.families.captioner.reader import CaptionReader
from vlrepro.families.captioner.settings import Params
from vlrepro.families.captioner.stages import BENCHMARKS, COMPARISONS, IMAGE_ENCODER, TEXT
from vlrepro.io.layout import ENCODED, PREPARED
from vlrepro.metrics.matching import MOST_PICTURES
from vlrepro.pretrained.image_encoders import ImageEncoder
from vlrepro.pretrained.text_encoders import SentenceEncoder

_USUAL_SIDE = 224


def _add_simple_methods(found: Comparisons, params: Params, device: torch.device) -> None:
    name, at_once = params.evaluate.split, params.image_encoder.batch_size
    train, split = PreparedSplit(PREPARED, "train"), PreparedSplit(PREPARED, name)
    encoder = ImageEncoder.load(IMAGE_ENCODER, device)
    encodings = Encodings(ENCODED, IMAGE_ENCODER, device, encoder)
    rows = np.sort(permutation(len(train), "baselines")[:MOST_PICTURES]).tolist()
    known = summaries(encodings.features("train", train.pixels), rows, at_once, "train")
    texts = [*map(train.captions_by_image().__getitem__, rows)]
    if len(split):
        asked = summaries(encodings.features(name, split.pixels), range(len(split)), at_once, name)
        found.captions = borrowed_captions(known, texts, asked)
    if not (reference := params.comparisons.sentence_encoder):
        return
    sentences = SentenceEncoder.named(reference, "comparisons.sentence_encoder", device)
    regression = fitted_regression(known, texts, sentences)
    if len(split) > 1:
        pictures = regression.pictures(asked)
        captions = regression.texts(sentences.encode_all(split.captions(), f"Encoding {name} text"))
        gaps = pictures[split.image_of_caption()] - pictures[other_images(split)]
        found.own_image["regression"] = float(((gaps * captions).sum(1) > 0).double().mean())
    for stored in found.sets(BENCHMARKS, split, name):
        features, rows = ComputedFeatures(stored.pixels, encoder), [*range(len(stored.pixels))]
        is_known = stored.pixels is split.pixels
        shown = asked if is_known else summaries(features, rows, at_once, stored.name)
        vectors = sentences.encode_all(stored.captions(), f"Encoding {stored.name} text")
        scores = cosines(stored, regression.pictures(shown), regression.texts(vectors))
        found.add("regression", stored, scores)


def compare(params: Params) -> dict[str, int]:
    device, settings, name = claim_device(), params.comparisons, params.evaluate.split
    split = PreparedSplit(PREPARED, name)
    found = Comparisons(swap_items(split, CaptionReader.load(TEXT), settings.swaps))
    sets = found.sets(BENCHMARKS, split, name)
    if settings.models and not sets:
        raise UserError(
            "params.yaml: comparisons.models have no benchmark and no swap to score. Name a "
            "benchmark and set evaluate.split to test, raise comparisons.swaps, or write [] for "
            "the models."
        )
    if settings.models and (side := params.data.image_size) < _USUAL_SIDE:
        say(
            f"Warning: comparisons.models see pictures of data.image_size, {side} px, and most "
            f"expect {_USUAL_SIDE}."
        )
    with memory_advice("Lower image_encoder.batch_size, or name smaller comparisons.models."):
        for row, reference in settings.models_by_row.items():
            score = outside_scorer(reference, device)
            for stored in sets:
                found.add(row, stored, score(stored))
            del score
        _add_simple_methods(found, params, device)
    found.write(COMPARISONS)
    return {"swaps": len(found.swaps)}
