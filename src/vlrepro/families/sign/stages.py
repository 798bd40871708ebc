"""The data stages, and the parts of the model card, that both variants declare."""

from vlrepro.pipeline import stages

LIMITS = (
    "It knows only the glosses of its training data, and needs keypoints from the same pose"
    " estimator.",
    "Glosses leave out much of a sign language. It is no substitute for an interpreter.",
)
FLAGS = {
    "data.clips_by_training_signers": "Some held-out clips are by signers who also trained it, so "
    "new signers may score worse.",
    "data.clips_by_unnamed_signers": "Some clips name no signer, so held-out ones may be by "
    "signers who also trained it.",
    "data.rejected_clips": "Some held-out clips were rejected, and no score covers them. runs.csv "
    "counts them.",
}

MAX_REJECTED = "data.max_rejected_share"
MAX_CUT = "data.max_cut_share"
_READING = (
    "data.source",
    "data.skeleton",
    "data.third_channel",
    "data.min_confidence",
    "data.upper_case",
    "data.encoding",
)
_CHOICES = ("data.test_share", "data.split_by", MAX_REJECTED)
OWN_DATA = (
    *_READING,
    "data.split_seed",
    "data.credit",
    "keypoints.streams",
    "keypoints.frame",
    "keypoints.anchor",
    "keypoints.shoulders",
)
OWN_CHOICES = ("keypoints.bones", *_CHOICES, MAX_CUT)

LINK = stages.link_stage("..sources.source_links", params=["data.source", "data.encoding"])
DOWNLOAD = stages.plain_stage(
    "download",
    "..data.download",
    params=["data.source", "data.encoding", "data.split_seed", "signer"],
    deps=stages.links("source", "arrays"),
    outs=["data/raw"],
)
PREPROCESS = stages.plain_stage(
    "preprocess",
    "..data.preprocess",
    params=[*_READING, "data.limit", "data.split_seed", "data.valid_share", *_CHOICES],
    deps=["data/raw"],
    outs=["data/prepared"],
)
