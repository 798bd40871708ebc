"""The matcher's card and stages."""

from dataclasses import replace

from vlrepro.families.reasoning.stages import CARD, HELD_OUT_ROWS, REPORTS, variant
from vlrepro.pipeline import stages

_CARD = replace(
    CARD,
    summary="A model on frozen image and sentence encoders that picks an answer, and then "
    "a reason.",
    networks={"network": "a small matcher"},
    limits=(*CARD.limits, "It sees the whole picture at once, and no object's box."),
)
_TEXT = "models/text_encoder", "models/words"

FAMILY = variant(
    _CARD,
    encode=stages.plain_stage(
        "encode",
        params=["image_encoder", "text_encoder", "data.max_cut_share"],
        weights=["image_encoder.model", "text_encoder.model"],
        deps=["data/prepared"],
        outs=["data/encoded", "models/image_encoder", *_TEXT],
        is_shared=True,
        workload=".data.workload",
    ),
    train=stages.training_stage(
        foreach={"network": {}, "text_only": {}},
        network="${key}",
        params=["network", "train"],
        deps=["data/prepared", "data/encoded", "models/image_encoder", *_TEXT],
        workload=".train.workload",
    ),
    evaluate=stages.evaluation_stage(
        rows=HELD_OUT_ROWS,
        deps=[
            "data/prepared",
            "data/encoded",
            *_TEXT,
            "models/image_encoder",
            "models/network",
            "models/text_only",
        ],
        outs=REPORTS,
    ),
)
