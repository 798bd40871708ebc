"""The reasoner's data and scores, with a matcher in place of its transformer."""

from dataclasses import replace

from vlrepro.families.reasoning.transformer.family import FAMILY as TRANSFORMER
from vlrepro.pipeline import stages

_CARD = replace(
    TRANSFORMER.card,
    summary="A small network on frozen image and sentence encoders that picks an answer, and "
    "then a reason.",
    limits=(*TRANSFORMER.card.limits, "It sees the whole picture at once, and no object's box."),
)
_TEXT = "models/text_encoder", "models/words"
_STAGES = (
    *TRANSFORMER.stages[:3],
    stages.plain_stage(
        "encode",
        ".encoding.encode",
        params=["image_encoder", "text_encoder", "data.max_cut_share"],
        weights=["image_encoder.model", "text_encoder.model"],
        deps=["data/prepared"],
        outs=["data/encoded", "models/image_encoder", *_TEXT],
        is_shared=True,
        workload=".workloads.encode",
    ),
    stages.training_stage(
        "train",
        ".training.training",
        foreach={"network": {}, "text_only": {}},
        network="${key}",
        params=["network", "train"],
        deps=["data/prepared", "data/encoded", "models/image_encoder", *_TEXT],
        workload=".workloads.train",
    ),
    stages.evaluation_stage(
        ".reporting.evaluate",
        "vlrepro.families.reasoning.stages.evaluate.held_out_rows",
        deps=[
            "data/prepared",
            "data/encoded",
            *_TEXT,
            *(f"models/{part}" for part in ("image_encoder", "network", "text_only")),
        ],
        outs=["reports/leaderboard.csv", "reports/question_types.json"],
    ),
    stages.generation_stage(
        ".reporting.generate", params=["evaluate.split"], deps=["data/prepared", "data/encoded"]
    ),
)
FAMILY = replace(
    TRANSFORMER, card=_CARD, stages=_STAGES, predictor=".model.Predictor", params=".settings.Params"
)
