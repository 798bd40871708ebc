"""Isolated signs: the sign family's data, and a classifier in place of its recogniser."""

from dataclasses import replace

from vlrepro.families.sign.continuous.family import FAMILY as CONTINUOUS
from vlrepro.pipeline import stages
from vlrepro.pipeline.card import Measure

_CARD = replace(
    CONTINUOUS.card,
    title="Isolated sign recognition",
    summary="A convolutional network that names the one sign in a clip, from its keypoints.",
    measures=(
        Measure("Top-1 accuracy", "accuracy.{who}", "higher", 3, items="data.clips"),
        Measure("Top-5 accuracy", "top5_accuracy.{who}", "higher", 3, items="data.clips"),
    ),
    details=("by_signer.*",),
    baselines={"nearest_neighbour": "Nearest neighbour", "commonest": "The commonest signs"},
    limits=(*CONTINUOUS.card.limits, "It names one of its signs for any clip, even one of none."),
    caveats=(),
    scale=1,
)
_LINK, _DOWNLOAD, _PREPROCESS = CONTINUOUS.stages[:3]
_STAGES = (
    _LINK,
    replace(_DOWNLOAD, function=".download.download"),
    _PREPROCESS,
    stages.training_stage(
        "train",
        ".training.training",
        network="classifier",
        params=["keypoints", "augment", "network", "train"],
        deps=["data/prepared"],
        workload=".workloads.train",
    ),
    stages.evaluation_stage(
        ".evaluation.evaluate",
        "vlrepro.families.sign.held_out.held_out_rows",
        deps=["data/prepared", "models/classifier"],
        outs=["reports/predictions.jsonl"],
    ),
    stages.generation_stage(
        ".generation.generate", params=["evaluate.split"], deps=["data/prepared"]
    ),
)
FAMILY = replace(
    CONTINUOUS,
    card=_CARD,
    stages=_STAGES,
    assemble=None,
    params=".settings.Params",
    predictor=".predictor.Predictor",
)
