"""Trains the recogniser."""

import torch

from vlrepro.engine.fit import Job
from vlrepro.engine.processes import announce
from vlrepro.errors import some_of
from vlrepro.families.sign.design import Design
from vlrepro.families.sign.examples import ClipDataset, short_clips
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.settings import Params
from vlrepro.families.sign.task import RecognitionTask
from vlrepro.io.layout import PREPARED
from vlrepro.pipeline.training import Training


def training(params: Params, device: torch.device) -> Training:
    train, valid = (ClipSplit(PREPARED, name) for name in ("train", "valid"))
    design = Design.fitted(train, params.keypoints, params.network)
    if short := short_clips(train, design):
        announce(
            f"Warning: {len(short)} of the training clips are too short for their glosses, and are "
            f"slowed down to fit: {some_of([clip['name'] for clip in short])}. Check their labels, "
            "or lower network.strides."
        )
    model, protocol = design.build(), params.scoring.protocol
    train.cleaned(train.glosses, protocol)  # so that a refusal comes before the training
    task = RecognitionTask(params.network.distillation, design.glosses, valid, protocol)
    datasets = ClipDataset(train, design, params.augment), ClipDataset(valid, design, None)
    job = Job(model, task, *datasets, params.train, params.seed)
    return Training(job, design.described(), must_match=("gloss vocabulary",))
