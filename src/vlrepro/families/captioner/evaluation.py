"""Scores held-out captions and benchmark items, with the image and without."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from vlrepro.data.image_features import ComputedFeatures, Features
from vlrepro.data.prepared import PreparedSplit
from vlrepro.data.shards import RaggedArray
from vlrepro.engine.sharing import shared_map
from vlrepro.families.captioner.benchmarks.measures import Scores, figures, groups
from vlrepro.families.captioner.benchmarks.stored import StoredSet
from vlrepro.families.captioner.comparisons import other_images
from vlrepro.families.captioner.network import Decoder
from vlrepro.families.captioner.scoring import Captioner, log_probs
from vlrepro.families.captioner.writing import BeamSearch
from vlrepro.io.progress import in_batches
from vlrepro.metrics.captions import References, bleu4, cider

BLIND = -1  # in place of an image's number
Pair = tuple[int, int]  # an image and a caption
Trees = RaggedArray | Sequence[np.ndarray]


def _scores_of(
    decoder: Decoder,
    features: Features,
    trees: Trees,
    batch_size: int,
    wanted: Mapping[int, Collection[int]],
) -> dict[Pair, float]:
    """`wanted` has each image's captions."""
    tokens = decoder.blank[None] if BLIND in wanted else features.take(np.array([*wanted]))
    groups = [[trees[caption] for caption in captions] for captions in wanted.values()]
    found = zip(wanted, log_probs(decoder, tokens, groups, batch_size), strict=True)
    return {
        (image, caption): float(values.sum())
        for image, per_caption in found
        for caption, values in zip(wanted[image], per_caption, strict=True)
    }


def pair_scores(
    decoder: Decoder,
    features: Features,
    trees: Trees,
    pairs: Sequence[Pair],
    batch_size: int,
    title: str,
) -> dict[Pair, float]:
    """Each pair's log-likelihood, and each caption's with `BLIND`. An image is taken once."""
    wanted: dict[int, dict[int, None]] = defaultdict(dict)
    for image, caption in pairs:
        wanted[image][caption] = None
    batches = in_batches(sorted(wanted), batch_size, title)
    parts = ({image: wanted[image] for image in images} for images in batches)
    blind = {BLIND: dict.fromkeys(caption for _, caption in pairs)}
    score = partial(_scores_of, decoder, features, trees, batch_size)
    found = shared_map(score, chain(parts, [blind]))
    return {pair: value for scores in found for pair, value in scores.items()}


def score_split(
    decoder: Decoder, split: PreparedSplit, features: Features, trees: RaggedArray, batch_size: int
) -> dict[str, Any]:
    """The loss of true captions, and how often one fits its own image better than another."""
    true, captions = split.image_of_caption(), range(split.caption_total)
    images = {"own": true, "other": other_images(split), "blind": np.full_like(true, BLIND)}
    pairs = {name: list(zip(rows.tolist(), captions, strict=True)) for name, rows in images.items()}
    wanted = pairs["own"] + pairs["other"]
    found = pair_scores(decoder, features, trees, wanted, batch_size, "Scoring held-out captions")
    scores = {name: np.array([found[pair] for pair in keys]) for name, keys in pairs.items()}
    token_count = sum(len(trees[caption]) for caption in captions)
    losses = {name: float(-scores[name].sum() / token_count) for name in ("own", "blind")}
    metrics: dict[str, Any] = {"loss": {"model": losses["own"], "blind": losses["blind"]}}
    if len(split) > 1:
        leads = scores["own"] - scores["other"]
        right, ties = float(np.mean(leads > 0)), float(np.mean(leads == 0))
        metrics["own_image"] = {"model": right, "chance": 0.5, "ties": ties}
    return metrics


def _written(model: Captioner, features: Features, search: BeamSearch, rows: range) -> list[str]:
    return model.write(features.take(np.array(rows)), search)


def write_split(
    model: Captioner, features: Features, count: int, search: BeamSearch, batch_size: int
) -> list[str]:
    batches = in_batches(range(count), batch_size, "Writing captions")
    return [*chain(*shared_map(partial(_written, model, features, search), batches))]


def score_captions(references: References, written: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    return {
        name: {who: measure(references, captions) for who, captions in written.items()}
        for name, measure in {"bleu4": bleu4, "cider": cider}.items()
    }


def _coverage(items: int, scored: int) -> dict[str, float]:
    return {"items": items, "scored": scored, "coverage": scored / items if items else 1.0}


def score_set(
    model: Captioner,
    stored: StoredSet,
    batch_size: int,
    others: Mapping[str, Scores] | None = None,
    features: Features | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The figures of a benchmark, and its table of groups."""
    captions, trees, cut = stored.captions(), [], 0
    for part in in_batches(captions, 1024, f"Parsing {stored.name} captions"):
        readings = model.reader.read(part)
        trees += [reading.tree for reading in readings]
        cut += sum(reading.is_cut for reading in readings)
    numbers = {caption: number for number, caption in enumerate(captions)}
    asked = [(item.images, [numbers[text] for text in item.captions]) for item in stored.items]
    pairs = [(image, caption) for images, ids in asked for image in images for caption in ids]
    features, title = (
        features or ComputedFeatures(stored.pixels, model.encoder),
        f"Scoring {stored.name}",
    )
    found = pair_scores(model.decoder, features, trees, pairs, batch_size, title)

    def table(images: Sequence[int], ids: Sequence[int]) -> np.ndarray:
        return np.array([[found[image, caption] for caption in ids] for image in images])

    seeing = [table(images, ids) for images, ids in asked]
    blind = [table([BLIND] * len(images), ids) for images, ids in asked]
    scores: Mapping[str, Scores] = {
        "model": seeing,
        "per_piece": [table(images, ids) / [len(trees[n]) for n in ids] for images, ids in asked],
        "blind": blind,
        "over_blind": [ours - theirs for ours, theirs in zip(seeing, blind, strict=True)],
        **(others or {}),
    }
    scored = Counter(item.part for item in stored.items)
    metrics = {
        **_coverage(sum(part["items"] for part in stored.parts.values()), len(stored.items)),
        "cut_captions": cut,
        "accuracy": figures(stored.kind, stored.items, scores, stored.unscored),
        "parts": {
            name: part | _coverage(part["items"], scored[name])
            for name, part in stored.parts.items()
        },
    }
    return metrics, groups(stored.items, scores)
