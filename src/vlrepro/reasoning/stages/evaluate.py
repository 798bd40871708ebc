"""Scores the model, writes the leaderboard's file, and logs the model to MLflow."""

from dataclasses import asdict
from typing import Any

import numpy as np

from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.errors import say
from vlrepro.files import write_json, write_manifest
from vlrepro.params import read_params
from vlrepro.publishing import publish_evaluation
from vlrepro.reasoning.evaluation import Key, Scorer, blanked, losses_to_limits, write_leaderboard
from vlrepro.reasoning.examples import stored_regions
from vlrepro.reasoning.model import TEXT_ONLY, Model
from vlrepro.reasoning.prepared import QuestionSplit, reported_split
from vlrepro.reasoning.settings import FAMILY, Params
from vlrepro.reports import print_metrics, rounded, write_metrics
from vlrepro.stages import ENCODED, MODELS, PREPARED, REPORTS
from vlrepro.stopping import run_stage
from vlrepro.tracking.models import log_model
from vlrepro.tracking.runs import track

TYPES, LEADERBOARD = REPORTS / "question_types.json", REPORTS / "leaderboard.csv"
_INPUTS = {
    "image": "string",
    "question": "string",
    "answer_choices": "string[]",
    # Of any type, or MLflow would refuse whole numbers, and rows that leave one out.
    **dict.fromkeys(["rationale_choices", "objects", "boxes"], "any?"),
}
_OUTPUTS = {
    "answer": "long",
    "answer_probabilities": "double[]",
    **dict.fromkeys(["annot_id", "rationale", "rationale_probabilities"], "any?"),
}


def _score(params: Params, model: Model) -> tuple[dict[str, Any], dict[str, Any]]:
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
        own = key.of_right_answers(conditioned)
    else:
        say("These figures are from the validation split, which also chose the checkpoint.")
        own = seeing(split).labelled("Answering valid questions")
    text_only = Scorer(Model(MODELS, model.device, TEXT_ONLY), split, None, at_once)
    blank = Scorer(model, split, blanked(model, model.config["image_size"]), at_once)
    logits = {
        "model": own,
        "text_only": text_only.labelled("With text only"),
        "blanked": blank.labelled("With blank pictures"),
    }
    metrics["data"] = about | losses_to_limits(split, model)
    return metrics | key.accuracies(logits), key.by_type(logits)


def main() -> None:
    params, device = read_params(Params), claim_device(tf32=False)
    with track(FAMILY, "evaluate", params, "evaluate") as run:
        model, credit = Model(MODELS, device), QuestionSplit(PREPARED, "train").about["credit"]
        # First, so that the model can be used even if scoring fails.
        write_manifest(MODELS / "config.json", {"family": FAMILY, "data_credit": credit})
        with memory_advice(f"Lower evaluate.batch_size (now {params.evaluate.batch_size})."):
            metrics, types = _score(params, model)
        metrics = write_metrics(REPORTS, metrics)
        write_json(TYPES, {"data": metrics["data"], "types": rounded(types)})
        print_metrics(metrics)
        publish_evaluation(run, TYPES, LEADERBOARD)
        about = {"network": asdict(model.network.settings)}
        log_model(
            run, MODELS, _INPUTS, _OUTPUTS, about, ["tokenizers", "torchvision", "matplotlib"]
        )


if __name__ == "__main__":
    run_stage(main)
