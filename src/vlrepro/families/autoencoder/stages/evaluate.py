"""Scores the model."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch

from vlrepro.data.prepared import Images, PreparedSplit
from vlrepro.data.settings import SHAPES
from vlrepro.engine.device import claim_device
from vlrepro.engine.sharing import everywhere
from vlrepro.engine.weights import read_config
from vlrepro.errors import say
from vlrepro.families.autoencoder.coding import LATENTS, Model
from vlrepro.families.autoencoder.evaluation import (
    mean_image,
    score_copying,
    score_reconstructions,
    score_sets,
    sets_to_compare,
)
from vlrepro.families.autoencoder.search import score_search
from vlrepro.families.autoencoder.settings import Corruption, Params
from vlrepro.io.layout import MODELS, PREPARED
from vlrepro.metrics.distribution import FEWEST_SAMPLES
from vlrepro.pipeline.evaluating import SaveConfig, Scores
from vlrepro.pipeline.predicting import Row
from vlrepro.pretrained.features import load_describers


def _score(
    params: Params, model: Model, train: Images, held_out: Images, device: torch.device
) -> dict[str, Any]:
    settings, coder = params.evaluate, model.coder
    describers = load_describers(
        settings.dinov2, settings.dinov2_image_size, settings.inception_weights, device
    )
    mean, corruptions = mean_image(coder, train), {"reconstruction": Corruption("none", 0)}
    if settings.corruption.kind != "none":
        corruptions["denoising"] = settings.corruption
    scores: dict[str, Any] = {
        name: score_reconstructions(coder, held_out, mean, corruption, settings.border)
        for name, corruption in corruptions.items()
    }
    count = min(settings.images, len(held_out), len(train))
    real, sets = sets_to_compare(model, train, held_out, count, params.seed)
    drawn = {
        name: each for name, each in sets.items() if name in ("learned", "clustered", "correlated")
    }
    scores |= score_copying({**drawn, "held_out": real}, train)
    if coder.settings.is_binary:
        found = score_search(real, lambda pixels: coder.encode(pixels).numpy() > 0)
        scores["copy_search"] = {"images": count, **found}
    if count < FEWEST_SAMPLES:
        say(f"No Fréchet distance or KID: they need {FEWEST_SAMPLES} images, not {count}.")
    else:
        for name, describe in describers.items():
            about = {"features": describe.label, "images": count}
            scores[name] = about | score_sets(real, sets, describe)
    return scores


def evaluate(params: Params, save_config: SaveConfig) -> Scores:
    device, split = claim_device(), params.evaluate.split
    model, train = everywhere(Model.load, MODELS, device), PreparedSplit(PREPARED, "train")
    save_config({"data_credit": train.credit})
    held_out, settings = PreparedSplit(PREPARED, split).pixels, model.coder.settings
    code = {"kind": settings.kind, "length": settings.code_length}
    metrics: dict[str, Any] = {
        "data": {
            "split": split,
            "images": len(held_out),
            "generated": params.data.source == SHAPES,
        },
        "code": code | read_config(MODELS / LATENTS)["fit"],
    }
    if len(held_out):
        metrics |= _score(params, model, train.pixels, held_out, device)
    else:
        say(f"The {split} split is empty, so nothing is scored. Raise data.{split}_share.")
    outputs = {"code": "string" if settings.is_binary else "double[]"}
    return Scores(metrics, {"image": "string"}, outputs, {"network": asdict(settings)})


def held_out_rows(params: Params) -> Iterator[Row]:
    for image, labels in PreparedSplit(PREPARED, params.evaluate.split).examples():
        yield {"image": image, "labels": labels}
