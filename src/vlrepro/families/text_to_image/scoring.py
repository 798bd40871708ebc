"""All that the `evaluate` stage does for a cascade and for a latent model alike."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Any

import torch
from PIL import Image

from vlrepro.data.prepared import PreparedSplit
from vlrepro.data.settings import SHAPES
from vlrepro.engine.device import memory_advice
from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.sharing import everywhere
from vlrepro.errors import say
from vlrepro.families.text_to_image import measures
from vlrepro.families.text_to_image.evaluation import Evaluation, Scored
from vlrepro.families.text_to_image.requests import FOREIGN_OPTIONS, OPTIONS
from vlrepro.families.text_to_image.sheets import held_out_sheet, memorisation_sheet
from vlrepro.io.layout import EVALUATION_FIGURES, PREPARED
from vlrepro.metrics.pixels import thumbnails
from vlrepro.pipeline.evaluating import Scores
from vlrepro.pipeline.predicting import Row
from vlrepro.plotting.figures import save_figure
from vlrepro.pretrained.features import Clip, Remembering, load_describers


def _score(
    evaluation: Evaluation, device: torch.device
) -> tuple[dict[str, Any], dict[str, Image.Image]]:
    settings, key = evaluation.settings, "params.yaml: evaluate."
    # All are loaded first, so that a wrong name costs no sampling time.
    describers = load_describers(
        settings.dinov2, settings.dinov2_image_size, settings.inception_weights, device
    )
    clip = everywhere(Clip, settings.clip, key + "clip", device) if settings.clip else None

    features = {name: Remembering(describe) for name, describe in describers.items()}
    if settings.match_space == "pixels":
        scores = {
            "prompt_match": measures.prompt_match(evaluation, thumbnails),
            "variety": measures.variety(evaluation, thumbnails),
        }
    else:
        scores = {
            "dinov2_prompt_match": measures.prompt_match(evaluation, features["dinov2"]),
            "caption_match": measures.caption_match(evaluation, features["dinov2"]),
            "dinov2_variety": measures.variety(evaluation, features["dinov2"]),
        }
    for name, describe in features.items():
        if distribution := measures.distribution(evaluation, describe):
            scores[name] = {"features": describers[name].label, **distribution}
    if clip:
        scores["clip_score"] = {"features": clip.label, **measures.clip_scores(evaluation, clip)}
    scores |= evaluation.own_scores(features.get("dinov2"))
    memorisation, found = measures.memorisation(evaluation)
    scores["memorisation"] = memorisation
    figures = {
        "held_out": held_out_sheet(evaluation),
        "memorisation": memorisation_sheet(evaluation, found, memorisation["images"]),
    }
    return {name: group for name, group in scores.items() if group}, figures


def score_model(evaluation: Evaluation, device: torch.device, params: Any) -> Scores:
    settings, count = evaluation.settings, len(evaluation.held_out)
    split = settings.split
    data = {"split": split, "images": count, "generated": params.data.source == SHAPES}
    metrics: dict[str, Any] = {"data": data}
    if count:
        with memory_advice(f"Lower evaluate.batch_size (now {settings.batch_size})."):
            scores, figures = _score(evaluation, device)
        metrics |= scores
        for name, figure in figures.items():
            save_figure(figure, EVALUATION_FIGURES / f"{name}.png")
    else:
        say(f"The {split} split is empty, so nothing is scored. Raise data.{split}_share.")
    columns = {"prompt": "string", "seed": "long?"}
    # MLflow drops a column that the signature lacks, so the model could not refuse it.
    inputs = columns | dict.fromkeys([*OPTIONS, *FOREIGN_OPTIONS], "any?")
    return Scores(
        metrics, inputs, {**columns, "image": "string"}, {"sampling": asdict(params.sampling)}
    )


def held_out_rows(params: Scored) -> Iterator[Row]:
    examples = PreparedSplit(PREPARED, params.evaluate.split).examples()
    for number, (image, captions) in enumerate(islice(examples, params.evaluate.images)):
        yield {"prompt": captions[0], "seed": derive_seed(params.seed, number), "real": image}
