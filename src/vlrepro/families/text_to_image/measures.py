"""Scores a model on held-out pairs. Every score comes with a baseline."""

import re
from typing import Any

import numpy as np
import torch

from vlrepro.engine.randomness import permutation
from vlrepro.errors import say
from vlrepro.families.text_to_image.caption_match import CaptionReader
from vlrepro.families.text_to_image.evaluation import Describe, Evaluation
from vlrepro.families.text_to_image.prompt_match import matches
from vlrepro.metrics.distribution import FEWEST_SAMPLES, compare
from vlrepro.metrics.matching import clip_score
from vlrepro.metrics.pixels import Neighbours, neighbours
from vlrepro.pretrained.features import Clip

Group = dict[str, Any] | None  # of scores, unless the data allows none
_VARIED = 100
_READER_IMAGES = 2000


def _answers(evaluation: Evaluation, captions: list[int]) -> dict[str, np.ndarray]:
    return {
        "model": evaluation.samples(captions),
        "regression_baseline": evaluation.regressed(captions),
        "copy_baseline": evaluation.training(evaluation.images_to_copy(captions)),
        **evaluation.rivals(captions),
        **evaluation.ceilings(evaluation.held_out, evaluation.image_of[captions]),
    }


def prompt_match(evaluation: Evaluation, describe: Describe) -> Group:
    prompts = evaluation.prompts
    pictures = evaluation.image_of[prompts]
    if len(set(pictures)) < 2:
        say("No prompt match: too few held-out captions are new combinations of known words.")
        return None
    real = describe(evaluation.real(prompts))
    answers = _answers(evaluation, prompts).items()
    matched = {who: matches(describe(pixels), real, pictures) for who, pixels in answers}

    def scores(chosen: np.ndarray) -> dict[str, Any]:
        shares = {who: each[chosen].mean() for who, each in matched.items()}
        return {**shares, "chance": 1 / len(set(pictures)), "prompts": int(chosen.sum())}

    result = scores(np.ones(len(prompts), dtype=bool))
    for phrase in evaluation.settings.prompt_subsets:
        chosen = np.array([phrase.lower() in text.lower() for text in evaluation.texts(prompts)])
        if chosen.any():
            result["with_" + re.sub(r"\W+", "_", phrase.lower())[:60]] = scores(chosen)
    return result


def caption_match(evaluation: Evaluation, describe: Describe) -> Group:
    captions, train = evaluation.subset, evaluation.train.prepared
    texts, order = evaluation.texts(captions), permutation(len(train), "floor")
    # The reader would know a copied picture's caption by heart.
    images = order[~np.isin(order, evaluation.images_to_copy(captions))][:_READER_IMAGES]
    if min(len(set(texts)), len(images)) < 2:
        say("No caption match: it needs more training images, and two held-out captions.")
        return None
    spans = zip(train.first_caption[images], train.caption_counts[images], strict=True)
    own = [evaluation.training_captions[first : first + count] for first, count in spans]
    reader = CaptionReader(describe(evaluation.training(images)), own)
    if not any(map(reader.knows_a_word, texts)):
        say("No caption match: no held-out caption has a word that two training pictures share.")
        return None
    sets = {**_answers(evaluation, captions), "real": evaluation.real(captions)}
    scores = {who: reader.match(describe(pixels), texts) for who, pixels in sets.items()}
    return {**scores, "chance": 0.5, "images": len(captions)}


def variety(evaluation: Evaluation, describe: Describe) -> Group:
    """How far apart two pictures for one caption are, if any two real ones are 1 apart."""
    captions = evaluation.subset[:_VARIED]
    real = describe(evaluation.real(captions))
    if not (scale := torch.pdist(real).mean()) > 0:
        return None
    second_real = evaluation.training(evaluation.images_to_copy(captions))
    drawn = describe(evaluation.samples(captions)), describe(evaluation.second_samples(captions))
    pairs = {"model": drawn, "real": (real, describe(second_real))}
    scores = {who: float((a - b).norm(dim=1).mean() / scale) for who, (a, b) in pairs.items()}
    known = set(evaluation.training_captions)
    same = sum(text in known for text in evaluation.texts(captions))
    return {**scores, "images": len(captions), "with_same_caption": same}


def distribution(evaluation: Evaluation, describe: Describe) -> Group:
    """Against the held-out images: ours, the baselines', and training images."""
    floor = evaluation.floor_images()
    if (count := len(floor)) < FEWEST_SAMPLES:
        say(f"No Fréchet distance or KID: they need {FEWEST_SAMPLES} images, not {count}.")
        return None
    captions = evaluation.subset[:count]
    sets = {
        "model": evaluation.samples(captions),
        "regression_baseline": evaluation.regressed(captions),
        **evaluation.rivals(captions),
        "real_floor": evaluation.training(floor),
        **evaluation.floors(floor),
    }
    real = describe(evaluation.real(captions))
    return {"images": count, **{who: compare(real, describe(each)) for who, each in sets.items()}}


def clip_scores(evaluation: Evaluation, clip: Clip) -> dict[str, Any]:
    captions = evaluation.subset
    texts, real = clip.texts(evaluation.texts(captions)), clip.images(evaluation.real(captions))
    drawn = {"model": evaluation.samples(captions), **evaluation.rivals(captions)}
    drawn |= evaluation.ceilings(evaluation.held_out, evaluation.image_of[captions])
    return {
        **{who: clip_score(clip.images(pixels), texts) for who, pixels in drawn.items()},
        "real": clip_score(real, texts),
        "real_with_wrong_caption": clip_score(real, texts.roll(1, 0)),
        "images": len(captions),
    }


def memorisation(evaluation: Evaluation) -> tuple[dict[str, Any], Neighbours]:
    """Also the neighbours of the first samples of the subset, and then of their real pictures."""
    captions, train = evaluation.subset[: evaluation.settings.prompts], evaluation.train.prepared
    pixels = np.concatenate([evaluation.samples(captions), evaluation.real(captions)])
    found = neighbours(pixels, train.pixels.take, np.arange(len(train)))
    parts = {"model": slice(len(captions)), "real": slice(len(captions), None)}
    distances = {who: np.median(found.distances[part]) for who, part in parts.items()}
    copies = {who: found.are_copies[part].mean() for who, part in parts.items()}
    return {**distances, "images": len(captions), "copies": copies}, found
