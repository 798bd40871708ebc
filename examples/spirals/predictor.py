import torch
from torch import nn

from vlrepro.engine.weights import load_weights, read_config
from vlrepro.pipeline.predicting import BasePredictor


def mlp(width):
    hidden = nn.Linear(2, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
    return nn.Sequential(*hidden, nn.Linear(width, 2))


class Predictor(BasePredictor):
    def __init__(self, folder):
        self.model = mlp(read_config(folder / "mlp")["width"])
        load_weights(self.model, folder / "mlp")

    def _results(self, rows, beside, out):
        for row, _ in rows:
            yield {"spiral": self.model(torch.tensor([row["x"], row["y"]]).float()).argmax().item()}
