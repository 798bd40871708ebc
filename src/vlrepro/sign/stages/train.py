"""Trains the recogniser."""

from functools import partial

import torch

from vlrepro.engine.device import claim_device
from vlrepro.engine.fit import Job
from vlrepro.engine.launch import in_each_process
from vlrepro.engine.processes import announce
from vlrepro.engine.randomness import derive_seed
from vlrepro.errors import some_of
from vlrepro.files import hash_file
from vlrepro.params import read_params
from vlrepro.sign.design import RECOGNISER, Design
from vlrepro.sign.examples import ClipExamples, short_clips
from vlrepro.sign.prepared import ClipSplit
from vlrepro.sign.settings import FAMILY, Params
from vlrepro.sign.task import RecognitionTask
from vlrepro.stages import MODELS, PREPARED, REPORTS
from vlrepro.stopping import run_stage
from vlrepro.training import TrainingStage, train


def train_recogniser(params: Params) -> None:
    device = claim_device(params.train.deterministic, params.train.mixed_precision)
    training, valid = (ClipSplit(PREPARED, name) for name in ("train", "valid"))
    design = Design.fitted(training, params.keypoints, params.network)
    if short := short_clips(training, design):
        announce(
            f"Warning: {len(short)} of the training clips are too short for their glosses, and are "
            f"slowed down to fit: {some_of([clip['name'] for clip in short])}. Check their labels, "
            "or lower network.strides."
        )
    torch.manual_seed(derive_seed("weights", params.seed))
    model, protocol = design.build(), params.scoring.protocol
    training.cleaned(training.glosses, protocol)  # so that a refusal comes before the training
    stage = TrainingStage(
        family=FAMILY,
        name="train",
        params=params,
        sections=("keypoints", "augment", "network", "train", "scoring.protocol"),
        train_key="train",
        data={PREPARED.name: hash_file(PREPARED / "manifest.json")},
        config=design.described(),
        model_folder=MODELS / RECOGNISER,
        curve_folder=REPORTS / "plots" / RECOGNISER,
        preview=None,
        must_match=("gloss vocabulary",),
    )
    task = RecognitionTask(params.network.distillation, design.glosses, valid, protocol)
    examples = ClipExamples(training, design, params.augment), ClipExamples(valid, design, None)
    train(stage, Job(model, task, *examples, params.train, params.seed), device)


def main() -> None:
    in_each_process(partial(train_recogniser, read_params(Params)))


if __name__ == "__main__":
    run_stage(main)
