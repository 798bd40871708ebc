"""Trains the recogniser."""

from collections.abc import Sequence

import torch

from vlrepro.data.settings import SPLITS, enough_share
from vlrepro.engine.distributed import announce
from vlrepro.engine.fit import Job
from vlrepro.errors import UserError, some_of
from vlrepro.families.sign.design import Design
from vlrepro.families.sign.examples import ClipDataset, short_clips
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.settings import Params
from vlrepro.families.sign.task import RecognitionTask
from vlrepro.io.layout import PREPARED
from vlrepro.pipeline.training import Training


def require_long_enough(splits: Sequence[ClipSplit], design: Design, most_share: float) -> None:
    """Stops the run if the network could not fit the glosses of too many clips."""
    short = [clip["name"] for split in splits for clip in short_clips(split, design)]
    total = sum(map(len, splits))
    if len(short) / total > most_share:
        raise UserError(
            f"{len(short)} of the {total} clips are too short for their glosses, and "
            f"data.max_rejected_share allows {most_share:g} of them: {some_of(short)}. Each gloss "
            f"needs {design.network.frames_per_step} frames, of at most keypoints.max_frames. "
            "Check their labels, lower network.strides, or set that share to "
            f"{enough_share(len(short), total)}."
        )


def training(params: Params, device: torch.device) -> Training:
    train, valid, test = (ClipSplit(PREPARED, name) for name in SPLITS)
    design = Design.fitted(train, params.keypoints, params.network)
    require_long_enough([train, valid, test], design, params.data.max_rejected_share)
    if short := short_clips(train, design):
        announce(
            f"{len(short)} of the training clips are too short for their glosses, and are slowed "
            f"down to fit: {some_of([clip['name'] for clip in short])}."
        )
    model, protocol = design.build(), params.scoring.protocol
    train.cleaned(train.glosses, protocol)  # so that a refusal comes before the training
    task = RecognitionTask(params.network.distillation, design.glosses, valid, protocol)
    datasets = ClipDataset(train, design, params.augment), ClipDataset(valid, design, None)
    job = Job(model, task, *datasets, params.train, params.seed)
    return Training(job, design.described(), must_match=("gloss vocabulary",))
