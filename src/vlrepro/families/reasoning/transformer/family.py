"""The reasoner: it answers a question about an image, then picks the reason."""

from vlrepro.pipeline import stages
from vlrepro.pipeline.card import Card, Measure
from vlrepro.pipeline.family import Family

_CARD = Card(
    title="Visual commonsense reasoner",
    summary="A transformer over text and image regions that picks an answer, and then a reason.",
    measures=(
        Measure("Q→A", "q_to_a.{who}", "higher", digits=3, items="data.questions"),
        Measure("QA→R", "qa_to_r.{who}", "higher", digits=3, items="data.with_rationales"),
        Measure("Q→AR", "q_to_ar.{who}", "higher", digits=3, items="data.with_rationales"),
    ),
    details=("leaderboard.*", "ties.*"),
    baselines={
        "regression": "A regression between frozen features",
        "word_overlap": "Word overlap",
        "blanked": "Blank pictures",
        "text_only": "Text only",
        "chance": "Chance",
    },
    limits=(
        "It chooses among given texts, and cannot say that none is right. Its reason need not "
        "be its cause.",
        "Its guesses about people follow the stereotypes of its data.",
    ),
    caveats=("A tie counts as wrong, so a baseline that ties can score below chance.",),
)
_READING = "data.source", "data.image_folder", "data.encoding"
_PREPARING = "limit", "split_seed", "valid_share", "test_share", "image_size", "fit", "storage"
_STAGES = (
    stages.link_stage("..stages.link.source_links", params=_READING),
    stages.plain_stage(
        "download",
        "..stages.download.download",
        params=[*_READING, "data.split_seed", "scenes"],
        deps=stages.links("source", "images"),
        outs=["data/raw"],
    ),
    stages.plain_stage(
        "preprocess",
        "..stages.preprocess.preprocess",
        params=[*_READING, *(f"data.{key}" for key in _PREPARING)],
        deps=["data/raw"],
        outs=["data/prepared"],
    ),
    stages.plain_stage(
        "encode",
        "..stages.encode.encode",
        params=["image_encoder", "text"],
        weights=["image_encoder.weights", "text.bert", "text.tokenizer"],
        deps=["data/prepared"],
        outs=["data/encoded", "models/image_encoder", "models/pieces"],
        is_shared=True,
        workload="..workloads.encode",
    ),
    stages.training_stage(
        "train",
        "..stages.train.training",
        foreach={
            "network": {"section": "image_encoder", "reads": "data/encoded"},
            "text_only": {"section": "text_only", "reads": "models/pieces/tokenizer.json"},
        },
        network="${key}",
        params=["text", "network", "train", "${item.section}", "data.max_cut_share"],
        weights=["text.bert"],
        harmless=["text_only", "data.max_cut_share"],
        deps=["data/prepared", "models/pieces", "${item.reads}"],
        workload="..workloads.train",
    ),
    stages.evaluation_stage(
        "..stages.evaluate.evaluate",
        "..stages.evaluate.held_out_rows",
        deps=[
            "data/prepared",
            "data/encoded",
            *(f"models/{part}" for part in ("image_encoder", "pieces", "network", "text_only")),
        ],
        outs=["reports/leaderboard.csv", "reports/question_types.json"],
        weights=["evaluate.sentence_encoder"],
        is_shared=True,
        workload="..workloads.evaluate",
    ),
    stages.generation_stage(
        "..stages.generate.generate",
        params=["evaluate.split"],
        deps=["data/prepared", "data/encoded"],
    ),
)
FAMILY = Family(
    card=_CARD,
    params="..settings.Params",
    predictor="..predictor.Predictor",
    stages=_STAGES,
    page="..page.build",
    inspect="..inspection.inspect",
    export="..export.export",
    assemble="..assembly.assemble",
    own_choices=("data.test_share", "data.encoding", "data.max_cut_share"),
)
