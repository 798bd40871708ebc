"""Scores the cascade, completes the model folder and logs it to MLflow."""

from dataclasses import asdict
from typing import Any

import torch
from PIL import Image

from vlrepro.data.encoded import Encodings
from vlrepro.data.pairs import Pairs
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.errors import say
from vlrepro.figures import save_figure
from vlrepro.files import write_manifest
from vlrepro.metrics.features import Clip, load_describers
from vlrepro.metrics.pixels import thumbnails
from vlrepro.params import read_params
from vlrepro.publishing import publish_evaluation
from vlrepro.reports import print_metrics, write_metrics
from vlrepro.stages import ENCODED, EVALUATION_FIGURES, MODELS, PREPARED, REPORTS
from vlrepro.stopping import run_stage
from vlrepro.text_to_image.cascade import Cascade
from vlrepro.text_to_image.evaluation import Describe, Evaluation
from vlrepro.text_to_image.settings import FAMILY, Params
from vlrepro.text_to_image.stages import TEXT_ENCODER
from vlrepro.tracking.models import log_model
from vlrepro.tracking.runs import track


def _score(
    evaluation: Evaluation, device: torch.device
) -> tuple[dict[str, Any], dict[str, Image.Image]]:
    settings, key = evaluation.settings, "params.yaml: evaluate."
    # All are loaded first, so that a wrong name costs no sampling time.
    describers = load_describers(
        settings.dinov2, settings.dinov2_image_size, settings.inception_weights, device
    )
    clip = Clip(settings.clip, key + "clip", device) if settings.clip else None

    in_pixels = settings.match_space == "pixels"
    match_in: Describe = thumbnails if in_pixels else describers["dinov2"]
    scores = {
        "prompt_match" if in_pixels else "dinov2_prompt_match": evaluation.prompt_match(match_in)
    }
    for name, describe in describers.items():
        if distribution := evaluation.distribution(describe):
            scores[name] = {"features": describe.label, **distribution}
    if clip:
        scores["clip_score"] = {"features": clip.label, **evaluation.clip_scores(clip)}
    scores["super_resolution"] = evaluation.super_resolution()
    scores["memorisation"], nearest = evaluation.memorisation()
    figures = {"held_out": evaluation.held_out_sheet(), "memorisation": nearest}
    return {name: group for name, group in scores.items() if group}, figures


def main() -> None:
    params, device = read_params(Params), claim_device()
    split = params.evaluate.split
    with track(FAMILY, "evaluate", params, "seed", "sampling", "evaluate") as run:
        cascade = Cascade.load(MODELS, params.cascade, device)
        encodings = Encodings(ENCODED, TEXT_ENCODER, device)
        train, held_out = Pairs(PREPARED, encodings, "train"), Pairs(PREPARED, encodings, split)
        # First, so that the model can be used even if scoring fails.
        sampling = asdict(params.sampling)
        config = {"family": FAMILY, "unets": list(params.cascade), "sampling": sampling}
        write_manifest(MODELS / "config.json", {**config, "data_credit": train.prepared.credit})

        metrics: dict[str, Any] = {
            "data": {"split": split, "images": len(held_out), "generated": False}
        }
        if len(held_out):
            with memory_advice(f"Lower evaluate.batch_size (now {params.evaluate.batch_size})."):
                scores, figures = _score(Evaluation(params, cascade, train, held_out), device)
            metrics |= scores
            for name, figure in figures.items():
                save_figure(figure, EVALUATION_FIGURES / f"{name}.png")
        else:
            say(f"The {split} split is empty, so nothing is scored. Raise data.{split}_share.")
        metrics = write_metrics(REPORTS, metrics)
        print_metrics(metrics)
        publish_evaluation(run, networks=params.cascade)
        columns = {"prompt": "string", "seed": "long?"}
        log_model(run, MODELS, columns, {**columns, "image": "string"}, {"sampling": sampling})


if __name__ == "__main__":
    run_stage(main)
