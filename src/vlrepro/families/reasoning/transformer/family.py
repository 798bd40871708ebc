"""The transformer's card and stages."""

from dataclasses import replace

from vlrepro.families.reasoning.stages import CARD, HELD_OUT_ROWS, REPORTS, variant
from vlrepro.pipeline import stages

_CARD = replace(
    CARD,
    summary="A model of text and image regions that picks an answer, and then a reason.",
    networks={"network": "a transformer"},
)
_ENCODERS = "models/image_encoder", "models/pieces"

FAMILY = variant(
    _CARD,
    encode=stages.plain_stage(
        "encode",
        params=["image_encoder", "text"],
        weights=["image_encoder.weights", "text.bert", "text.tokenizer"],
        deps=["data/prepared"],
        outs=["data/encoded", *_ENCODERS],
        is_shared=True,
        workload=".data.workload",
    ),
    train=stages.training_stage(
        foreach={
            "network": {"section": "image_encoder", "reads": "data/encoded"},
            "text_only": {"section": "text_only", "reads": "models/pieces/tokenizer.json"},
        },
        network="${key}",
        params=["text", "network", "train", "${item.section}", "data.max_cut_share"],
        weights=["text.bert"],
        resumes_across=["text_only", "data.max_cut_share"],
        deps=["data/prepared", "models/pieces", "${item.reads}"],
        workload=".train.workload",
    ),
    evaluate=stages.evaluation_stage(
        rows=HELD_OUT_ROWS,
        deps=["data/prepared", "data/encoded", *_ENCODERS, "models/network", "models/text_only"],
        outs=REPORTS,
        weights=["evaluate.sentence_encoder"],
        is_shared=True,
        workload=".evaluate.workload",
    ),
)
