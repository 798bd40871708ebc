"""A real training stage on a toy problem, as a program: `python -m trainee KEY=JSON...`.

It starts in a few seconds. `FAULT` in the environment is `RANK STEP WHAT`.
"""

import json
import os
import signal
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from support import train_settings
from vlrepro.engine.device import claim_device
from vlrepro.engine.distributed import process_rank
from vlrepro.engine.fit import Job
from vlrepro.engine.launch import in_each_process
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.stopping import run_stage
from vlrepro.engine.task import Loss
from vlrepro.families.registry import find_family
from vlrepro.pipeline.family import Call, Stage

SETTINGS = {"steps": 40, "batch_size": 11, "accumulation": 2, "optimizer": "muon"}
SETTINGS |= {"checkpoint_every_steps": 4, "validate_every_steps": 10, "log_every_steps": 2}


@dataclass
class Params:
    seed: int
    train: TrainSettings


class Points:
    def __init__(self, count):
        self.x = torch.randn(count, 4, generator=torch.Generator().manual_seed(count))

    def __len__(self):
        return len(self.x)

    def batch(self, rows, rng):
        return {"x": self.x[rows], "row": torch.as_tensor(rows)}


class Regression:
    def loss(self, model, batch, rng):
        x = batch["x"] + 0.1 * rng.normal("jitter", (4,), batch["x"].device)
        errors = model(x) - batch["x"].sum(1, keepdim=True)
        return Loss(errors.square().sum(), len(errors))

    def validation_step(self, model, batch, rng):
        return self.loss(model, batch, rng).total.item(), batch["row"].tolist()

    def score(self, results):
        rows = [row for _, part in results for row in part]
        in_order = rows == list(range(len(rows)))
        loss = sum(total for total, _ in results) / len(rows)
        return {"loss": loss, "count": len(rows), "in_order": int(in_order)}


def arm(fault):
    """Makes this process fail, or wait for the file `go`, at a chosen moment."""
    from vlrepro.engine import fit

    rank, step, what = fault.split()
    update, save = fit._Loop._update, torch.save

    def faulty_update(loop, loader):
        if loop.step == int(step) and process_rank() == int(rank):
            if what == "wait":
                Path("waiting").write_text(str(os.getpid()))
                while not Path("go").exists():
                    time.sleep(0.01)
            elif what == "memory":
                raise torch.OutOfMemoryError
            elif what != "write":
                os.kill(os.getpid(), signal.Signals[what])
        update(loop, loader)

    def cut_save(state, file):
        save(state, file)
        if what == "write" and state["step"] >= int(step) and "optimizers" in state:
            file.flush()
            file.truncate(file.tell() // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    fit._Loop._update, torch.save = faulty_update, cut_save


def work():
    from vlrepro.pipeline.training import (  # slow, and the launcher has no use for it
        Training,
        train,
    )

    changes = {key: json.loads(value) for key, value in (a.split("=") for a in sys.argv[1:])}
    params = Params(0, train_settings(**SETTINGS | changes))
    if fault := os.environ.get("FAULT"):
        arm(fault)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 1))
    model.unused = nn.Parameter(torch.ones(1))
    stage = Stage(
        name="train@toy",
        driver="vlrepro.pipeline.training.run_training",
        function="vlrepro.engine.fit.fit",  # only fingerprinted, since the job is built here
        params=("train",),
        outs=("models/toy", "reports/toy"),
        train_key="train",
    )
    family = replace(find_family("text-to-image"), stages=(replace(stage, name="train"),))
    job = Job(model, Regression(), Points(29), Points(13), params.train, 0, may_skip_weights=True)
    train(Call(family, stage, params), Training(job, {}), claim_device())


if __name__ == "__main__":
    run_stage(lambda: in_each_process(work))
