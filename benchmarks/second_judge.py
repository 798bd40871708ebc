"""Scores a text-to-image project's model in features that no setting was chosen on.

They are ViT-B/16's, which learned ImageNet's labels. Where a few captions name classes, it also
gives the share of pictures that a classifier on the project's DINOv2 features reads as asked.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import ViTModel

from fashion import Classifier
from vlrepro.config.params import read_params
from vlrepro.data.encoded import Encodings, Pairs
from vlrepro.engine.randomness import permutation
from vlrepro.families.text_to_image import measures
from vlrepro.families.text_to_image.cascade_evaluation import CascadeEvaluation
from vlrepro.families.text_to_image.cascade_model import Cascade
from vlrepro.families.text_to_image.evaluation import Evaluation
from vlrepro.families.text_to_image.settings import Params
from vlrepro.families.text_to_image.stages import TEXT_ENCODER
from vlrepro.io.layout import ENCODED, MODELS, PREPARED
from vlrepro.nn.layers import speed_up
from vlrepro.nn.resize import resize, to_unit
from vlrepro.pretrained.features import Dinov2, Remembering

_CPU = torch.device("cpu")
_SIDE = 64
_MOST_CLASSES = 100


def _vit() -> measures.Describe:
    model = ViTModel.from_pretrained("google/vit-base-patch16-224", add_pooling_layer=False)
    speed_up(model)

    @torch.no_grad()
    def describe(pixels: np.ndarray) -> Tensor:
        parts = (resize(to_unit(part), _SIDE) for part in torch.from_numpy(pixels).split(50))
        outputs = (model(part, interpolate_pos_encoding=True) for part in parts)
        return torch.cat([output.last_hidden_state[:, 0] for output in outputs])

    return Remembering(describe)


def _right_class(evaluation: Evaluation, names: list[str]) -> dict[str, float]:
    settings, captions = evaluation.settings, evaluation.subset
    describe = Remembering(Dinov2(settings.dinov2, "", settings.dinov2_image_size, _CPU))
    images = permutation(len(evaluation.train), "judge")[: Classifier.PICTURES]
    own = evaluation.train.prepared.first_caption[images]
    classes = torch.tensor([names.index(evaluation.training_captions[number]) for number in own])
    classify = Classifier(describe(evaluation.training(images)), classes)
    asked = torch.tensor([*map(names.index, evaluation.texts(captions))])
    sets = {
        "model": evaluation.samples,
        "regression": evaluation.regressed,
        "real": evaluation.real,
    }
    return {
        who: (classify(describe(draw(captions))) == asked).double().mean().item()
        for who, draw in sets.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path, help="one whose `dvc repro` has finished")
    os.chdir(parser.parse_args().project)
    params, encodings = read_params(Params), Encodings(ENCODED, TEXT_ENCODER, _CPU)
    splits = (Pairs(PREPARED, encodings, split) for split in ("train", params.evaluate.split))
    evaluation = CascadeEvaluation(params, Cascade.load(MODELS, params.cascade, _CPU), *splits)
    describe = _vit()
    scores = {
        "vit": measures.distribution(evaluation, describe),
        "vit_caption_match": measures.caption_match(evaluation, describe),
    }
    if len(names := sorted({*evaluation.training_captions, *evaluation.captions})) <= _MOST_CLASSES:
        scores["right_class"] = _right_class(evaluation, names)
    print(json.dumps(scores, indent=1))


if __name__ == "__main__":
    main()
