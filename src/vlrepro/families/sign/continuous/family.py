"""Sign language: glosses and text from a signer's keypoints."""

from vlrepro.pipeline import stages
from vlrepro.pipeline.card import Card, Measure
from vlrepro.pipeline.family import Family

_CARD = Card(
    title="Sign language recognition and translation",
    summary="Keypoint attention streams that read glosses from a skeleton and translate them, "
    "after MSKA.",
    measures=(
        Measure("WER", "wer.{who}", "lower", digits=1, items="data.clips"),
        Measure("Deletions", "del_rate.{who}", "lower", digits=1, items="data.clips"),
        Measure("Insertions", "ins_rate.{who}", "lower", digits=1, items="data.clips"),
        Measure(
            "WER of new sentences",
            "wer_of_new_sentences.{who}",
            "lower",
            digits=1,
            items="data.new_sentences",
        ),
        Measure("BLEU-4", "bleu4.{who}", "higher", digits=1, items="data.texts"),
        Measure("ROUGE-L", "rouge_l.{who}", "higher", digits=1, items="data.texts"),
    ),
    details=("decode.*", "sub_rate.*", "jiwer_wer.*", "bleu[1-3].*"),
    baselines={
        "without_gloss_model": "Without the gloss model",
        "nearest_neighbour": "Nearest neighbour",
        "constant": "One constant sentence",
    },
    limits=(
        "It knows only the glosses of its training data, and needs keypoints from the same pose"
        " estimator.",
        "Glosses leave out much of a sign language. It is no substitute for an interpreter.",
    ),
    caveats=("Held-out clips that repeat training sentences flatter it. runs.csv counts them.",),
    flags={
        "data.clips_by_training_signers": "Some held-out clips are by signers who also trained "
        "it, so new signers may score worse.",
        "data.clips_by_unnamed_signers": "Some clips name no signer, so held-out ones may be by "
        "signers who also trained it.",
        "data.rejected_clips": "Some held-out clips were rejected, and no score covers them. "
        "runs.csv counts them.",
        "data.clips_without_text": "Some held-out clips have no text, so BLEU and ROUGE leave them "
        "out.",
        "data.too_short": "Some held-out clips are too short for their glosses, so have errors "
        "that no training can mend.",
    },
    scale=100,
)
_READING = "source", "skeleton", "third_channel", "min_confidence", "upper_case", "encoding"
_MAX_REJECTED, _MAX_CUT = "data.max_rejected_share", "data.max_cut_share"
_CHOICES = "data.test_share", "data.split_by", _MAX_REJECTED
_STAGES = (
    stages.link_stage("..stages.link.source_links", params=["data.source", "data.encoding"]),
    stages.plain_stage(
        "download",
        "..stages.download.download",
        params=["data.source", "data.encoding", "data.split_seed", "signer"],
        deps=stages.links("source", "arrays"),
        outs=["data/raw"],
    ),
    stages.plain_stage(
        "preprocess",
        "..stages.preprocess.preprocess",
        params=[
            *(f"data.{key}" for key in (*_READING, "limit", "split_seed", "valid_share")),
            *_CHOICES,
        ],
        deps=["data/raw"],
        outs=["data/prepared"],
    ),
    stages.training_stage(
        "train",
        "..stages.train.training",
        network="recogniser",
        params=["keypoints", "augment", "network", "train", "scoring.protocol", _MAX_REJECTED],
        harmless=[_MAX_REJECTED],
        deps=["data/prepared"],
        workload="..workloads.train",
    ),
    stages.training_stage(
        "train_translator",
        "..stages.train_translator.training",
        unless="..stages.train_translator.reason_to_skip",
        network="translator",
        params=["augment", "translation", "scoring.level", _MAX_CUT],
        harmless=[_MAX_CUT],
        train_key="translation.train",
        weights=["translation.network.model"],
        deps=["data/prepared", "models/recogniser"],
        workload="..workloads.train_translator",
    ),
    stages.evaluation_stage(
        "..stages.evaluate.evaluate",
        "..held_out.held_out_rows",
        params=["scoring", "decode", _MAX_CUT],
        deps=["data/prepared", "models/recogniser", "models/translator"],
        outs=["reports/sentences", "reports/short_clips.jsonl"],
        is_shared=True,
    ),
    stages.generation_stage(
        "..stages.generate.generate",
        params=["evaluate.split"],
        deps=["data/prepared", "reports/sentences"],
        outs=["reports/alignments.txt"],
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
    own_data=(
        *(f"data.{key}" for key in (*_READING, "split_seed", "credit")),
        "keypoints.streams",
        "keypoints.frame",
        "keypoints.anchor",
        "keypoints.shoulders",
    ),
    own_choices=("keypoints.bones", *_CHOICES, _MAX_CUT),
)
