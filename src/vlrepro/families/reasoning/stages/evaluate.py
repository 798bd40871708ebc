"""Scores the model, and writes the leaderboard's file."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.sharing import everywhere
from vlrepro.errors import say
from vlrepro.families.reasoning.baselines import Sentences, regression, word_overlap
from vlrepro.families.reasoning.evaluation import (
    Key,
    Scorer,
    blanked,
    losses_to_limits,
    write_leaderboard,
)
from vlrepro.families.reasoning.examples import stored_regions
from vlrepro.families.reasoning.export import boxes_in, record_of
from vlrepro.families.reasoning.layout import TEXT_ONLY
from vlrepro.families.reasoning.model import Model
from vlrepro.families.reasoning.prepared import QuestionSplit, reported_split
from vlrepro.families.reasoning.settings import Params
from vlrepro.io.files import write_json
from vlrepro.io.layout import ENCODED, MODELS, PREPARED, REPORTS
from vlrepro.io.progress import in_batches
from vlrepro.pipeline.evaluating import SaveConfig, Scores
from vlrepro.pipeline.predicting import Row
from vlrepro.pipeline.reports import rounded
from vlrepro.pretrained.text_encoders import SentenceEncoder

TYPES, LEADERBOARD = REPORTS / "question_types.json", REPORTS / "leaderboard.csv"
_INPUTS = {
    "image": "string",
    "question": "string",
    "answer_choices": "string[]",
    # Of any type, or MLflow would refuse whole numbers, and rows that leave one out.
    **dict.fromkeys(["rationale_choices", "objects", "boxes", "truncate"], "any?"),
}
_OUTPUTS = {
    "answer": "long",
    "answer_probabilities": "double[]",
    **dict.fromkeys(["annot_id", "rationale", "rationale_probabilities"], "any?"),
}


def _pictures(model: Model, at_once: int, split: QuestionSplit, regions: Sequence[int]) -> Tensor:
    """The frozen encoder's features, also where the model has tuned its own."""
    take = stored_regions(split, ENCODED, is_frozen := not model.config["tuned"])
    assert take is not None
    batches = in_batches(regions, at_once, f"The regression's {split.name} pictures")
    parts = (torch.tensor(take(np.array(part))) for part in batches)
    return torch.cat([part if is_frozen else model.frozen.frozen(part) for part in parts]).float()


def _score(
    params: Any, model: Model, sentences: Sentences | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The metrics, and the same by type of question."""
    wanted, at_once = QuestionSplit(PREPARED, params.evaluate.split), params.evaluate.batch_size

    def seeing(split: QuestionSplit) -> Scorer:
        regions = stored_regions(split, ENCODED, not model.config["tuned"])
        return Scorer(model, split, regions, at_once)

    conditioned = np.empty((0, 5, 4))
    if len(wanted):
        conditioned = seeing(wanted).conditioned(f"Answering {wanted.name} questions")
    write_leaderboard(LEADERBOARD, wanted, conditioned)
    metrics: dict[str, Any] = {}
    if len(wanted) and not wanted.is_labelled:
        metrics["leaderboard"] = {"questions": len(wanted), **losses_to_limits(wanted, model)}
        say(f"The test split has no labels, so no accuracy. {LEADERBOARD} has its predictions.")
    split = reported_split(PREPARED, wanted.name)
    about = {"split": split.name, "questions": len(split), "generated": split.about["generated"]}
    if not len(split):
        say("No held-out question has labels, so nothing is scored. Raise data.valid_share.")
        return metrics | {"data": about}, {}
    key = Key.of(split)
    if split.name == wanted.name:
        model_logits = key.of_right_answers(conditioned)
    else:
        say("These figures are from the validation split, which also chose the checkpoint.")
        model_logits = seeing(split).labelled("Answering valid questions")
    text_only = Scorer(
        everywhere(type(model), MODELS, model.device, TEXT_ONLY), split, None, at_once
    )
    blank = Scorer(model, split, blanked(model, model.config["image_size"]), at_once)
    logits = {
        "model": model_logits,
        "text_only": text_only.labelled("With text only"),
        "blanked": blank.labelled("With blank pictures"),
        "word_overlap": word_overlap(split),
    }
    if sentences:
        train, pictures = QuestionSplit(PREPARED, "train"), partial(_pictures, model, at_once)
        logits["regression"] = regression(train, split, pictures, sentences)
    metrics["data"] = about | losses_to_limits(split, model)
    metrics["data"]["with_rationales"] = int(np.count_nonzero(split.choices[:, 1]))
    return metrics | key.accuracies(logits), key.by_type(logits)


def evaluate(params: Params, save_config: SaveConfig) -> Scores:
    model = everywhere(Model, MODELS, claim_device())

    def sentences(texts: Sequence[str]) -> Tensor:
        return encoder().encode_all(texts, "The regression's sentences")

    reference = params.evaluate.sentence_encoder or ""
    encoder = cache(
        partial(SentenceEncoder.named, reference, "evaluate.sentence_encoder", model.device)
    )
    return scores_of(params, save_config, model, sentences if reference else None)


def scores_of(
    params: Any, save_config: SaveConfig, model: Model, sentences: Sentences | None
) -> Scores:
    save_config({"data_credit": QuestionSplit(PREPARED, "train").about["credit"]})
    with memory_advice(f"Lower evaluate.batch_size (now {params.evaluate.batch_size})."):
        metrics, types = _score(params, model, sentences)
    write_json(TYPES, rounded({"data": metrics["data"], "types": types}))
    return Scores(metrics, _INPUTS, _OUTPUTS, {"network": asdict(model.network.settings)})


def held_out_rows(params: Any) -> Iterator[Row]:
    """The images are the stored previews, with the boxes scaled. Text is cut as for scores."""
    split = reported_split(PREPARED, params.evaluate.split)
    for row in range(len(split)):
        example, image = split[row], split.preview(row)
        shown = {"image": image, "boxes": boxes_in(image, example), "truncate": True}
        yield record_of(example.question) | shown
