import torch
from torch.nn import functional as F
from torch.utils.data import StackDataset

from vlrepro.engine.fit import Job
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Loss, MeanLossTask
from vlrepro.pipeline.training import Training

from .predictor import mlp


class Spirals:
    def __init__(self, data, split):
        rng, self.labels = Randomness.of(range(data.points), split), torch.arange(data.points) % 2
        radius = 1 + 6 * rng.uniform("radius")
        points = torch.view_as_real(torch.polar(radius, radius + torch.pi * self.labels))
        self.points = points + data.noise * rng.normal("noise", [2])

    def __len__(self):
        return len(self.labels)

    def batch(self, rows, rng):
        return {"points": self.points[rows], "labels": self.labels[rows]}


def examples(project, split):
    spirals = Spirals(project.params.data, split)
    return StackDataset(point=spirals.points, label=spirals.labels)


class Classification(MeanLossTask):
    def loss(self, model, batch, rng):
        logits = model(batch["points"])
        total = F.cross_entropy(logits, batch["labels"], reduction="sum")
        return Loss(total, len(logits), outputs={"logits": logits})


def training(params, device):
    train, valid = Spirals(params.data, "train"), Spirals(params.data, "valid")
    job = Job(mlp(params.width), Classification(), train, valid, params.train, params.seed)
    return Training(job, config={"width": params.width})
