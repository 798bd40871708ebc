import torch

from vlrepro.io.layout import MODELS
from vlrepro.pipeline.evaluating import Scores

from .predictor import Predictor
from .stages import Spirals


def held_out_rows(params):
    points = Spirals(params.data, params.evaluate.split).points
    return [{"x": x, "y": y} for x, y in points.tolist()]


def evaluate(params, save_config):
    save_config({})
    train, held_out = Spirals(params.data, "train"), Spirals(params.data, params.evaluate.split)
    results = Predictor(MODELS).predict(held_out_rows(params))
    answers = {
        "model": torch.tensor([result["spiral"] for result in results]),
        "neighbour": train.labels[torch.cdist(held_out.points, train.points).argmin(1)],
    }
    accuracy = {who: (got == held_out.labels).float().mean().item() for who, got in answers.items()}
    data = {"split": params.evaluate.split, "generated": True, "points": len(held_out)}
    metrics = {"data": data, "accuracy": accuracy}
    return Scores(metrics, inputs={"x": "double", "y": "double"}, outputs={"spiral": "long"})
