"""Scores the model, completes its folder and logs it to MLflow."""

from dataclasses import asdict
from typing import Any

import torch

from vlrepro.autoencoder.coding import LATENTS, Model
from vlrepro.autoencoder.evaluation import (
    mean_image,
    score_reconstructions,
    score_sets,
    sets_to_compare,
)
from vlrepro.autoencoder.settings import FAMILY, Corruption, Params
from vlrepro.data.prepared import Images, PreparedSplit
from vlrepro.engine.device import claim_device
from vlrepro.engine.weights import read_config
from vlrepro.errors import say
from vlrepro.files import write_manifest
from vlrepro.metrics.distribution import FEWEST_SAMPLES
from vlrepro.metrics.features import load_describers
from vlrepro.params import read_params
from vlrepro.publishing import publish_evaluation
from vlrepro.reports import print_metrics, write_metrics
from vlrepro.stages import MODELS, PREPARED, REPORTS
from vlrepro.stopping import run_stage
from vlrepro.tracking.models import log_model
from vlrepro.tracking.runs import track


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
    scores = {
        name: score_reconstructions(coder, held_out, mean, corruption, settings.border)
        for name, corruption in corruptions.items()
    }
    count = min(settings.images, len(held_out), len(train))
    if count < FEWEST_SAMPLES:
        say(f"No Fréchet distance or KID: they need {FEWEST_SAMPLES} images, not {count}.")
    elif describers:
        real, sets = sets_to_compare(model, train, held_out, count, params.seed)
        for name, describe in describers.items():
            about = {"features": describe.label, "images": count}
            scores[name] = about | score_sets(real, sets, describe)
    return scores


def main() -> None:
    params, device = read_params(Params), claim_device(tf32=False)
    split = params.evaluate.split
    with track(FAMILY, "evaluate", params, "seed", "evaluate") as run:
        model, train = Model.load(MODELS, device), PreparedSplit(PREPARED, "train")
        # First, so that the model can be used even if scoring fails.
        write_manifest(MODELS / "config.json", {"family": FAMILY, "data_credit": train.credit})
        held_out, settings = PreparedSplit(PREPARED, split).pixels, model.coder.settings
        code = {"kind": settings.kind, "length": settings.code_length}
        metrics: dict[str, Any] = {
            "data": {"split": split, "images": len(held_out), "generated": False},
            "code": code | read_config(MODELS / LATENTS)["fit"],
        }
        if len(held_out):
            metrics |= _score(params, model, train.pixels, held_out, device)
        else:
            say(f"The {split} split is empty, so nothing is scored. Raise data.{split}_share.")
        metrics = write_metrics(REPORTS, metrics)
        print_metrics(metrics)
        publish_evaluation(run)
        outputs = {"code": "string" if settings.is_binary else "double[]"}
        about = {"network": asdict(settings)}
        log_model(run, MODELS, {"image": "string"}, outputs, about, ["matplotlib"])


if __name__ == "__main__":
    run_stage(main)
