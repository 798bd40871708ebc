"""Checks that a family's `tiny` preset trains, resumes, evaluates and predicts on this machine."""

import io
import time
import traceback
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from vlrepro.doctor.probing import CPU, probe
from vlrepro.doctor.tiny import run_stage, stage_calls, write_tiny_params
from vlrepro.engine.device import choose_device
from vlrepro.engine.distributed import is_leader, process_count
from vlrepro.engine.fit import Job, Observer, fit
from vlrepro.engine.precision import training_dtype
from vlrepro.engine.weights import WEIGHTS
from vlrepro.errors import UserError, first_line
from vlrepro.families.loading import StoredModel
from vlrepro.io.layout import MODELS, REPORTS
from vlrepro.io.provenance import PACKAGE
from vlrepro.pipeline.family import EVALUATE, Call, Family

# How far from the CPU's float32 each may lie, as a share: in float32, and in mixed precision,
# where rounding flips some ReLUs. A kernel that gives zeros or noise is 1 or more away.
_TOLERANCES = {"loss": (0.002, 0.03), "gradient": (0.05, 0.75)}
_ADVICE = "Try the pinned packages and a current driver; if it stays, report it."


class _Interruption(Observer, Exception):
    """Stops a run in the step after `last_step`."""

    def __init__(self, last_step: int) -> None:
        super().__init__()
        self.last_step = last_step

    def stepped(self, step: int, model: nn.Module) -> None:
        if step > self.last_step:
            raise self


def _job(call: Call[Any], device: torch.device) -> Job:
    from vlrepro.pipeline.training import new_training

    return new_training(call, call.family.load(call.stage.function), device).job


def _resumed_difference(call: Call[Any], device: torch.device) -> float:
    """Return the largest difference in any weight between a resumed run and the stage's own."""
    folder = Path("interrupted", call.stage.name)
    with suppress(_Interruption):
        job = _job(call, device)
        fit(job, folder, device, _Interruption(job.settings.checkpoint_every_steps))
    resumed = fit(_job(call, device), folder, device).model.state_dict()
    straight = load_file(Path(call.stage.outs[0], WEIGHTS))
    return max(float((resumed[name].cpu() - straight[name]).abs().max()) for name in straight)


def _check_network(call: Call[Any], device: torch.device) -> tuple[dict[str, Any], list[str]]:
    """Check resuming and each precision for one network. Return the figures and the faults."""
    network, faults = call.stage.network, []
    resumed = _resumed_difference(call, device)
    if not resumed <= (1e-3 if device.type == "mps" else 0):  # it has no deterministic mode
        faults.append(f"After resuming, a weight of {network} differs by {resumed:.2g}. {_ADVICE}")
    on_cpu, differences = probe(_job(call, CPU), CPU, is_mixed=False), {}
    for dtype in dict.fromkeys([torch.float32, training_dtype(device, is_mixed=True)]):
        label, is_mixed = str(dtype).partition(".")[2], dtype != torch.float32
        if device != CPU or is_mixed:
            differences[label] = probe(_job(call, device), device, is_mixed).against(on_cpu)
        for name, share in differences.get(label, {}).items():
            if not share <= _TOLERANCES[name][is_mixed]:
                faults.append(
                    f"In {label}, a {name} of {network} is {share:.1%} from the CPU's. {_ADVICE}"
                )
    figures = {"cpu_losses": on_cpu.losses.tolist(), "differences": differences}
    return {"resumed_difference": resumed, **figures}, faults


def _predict(call: Call[Any]) -> int:
    from vlrepro.pipeline.evaluating import HeldOut

    rows = [*islice(call.family.load(call.stage.functions["rows"])(call.params), 2)]
    return len(HeldOut(StoredModel.find(MODELS).predictor(), rows, "test").predictions)


def _check_stages(family: Family, report: dict[str, Any]) -> None:
    """Fill in `report`. After a failure, its `stage` names the one that was running."""
    from vlrepro.pipeline.reports import read_metrics

    device = choose_device()
    write_tiny_params(family)
    for call in stage_calls(family):
        stage = call.stage
        report["stage"] = stage.name
        run_stage(call)
        if stage.network and Path(stage.outs[0], WEIGHTS).exists():  # or it was skipped
            report["networks"][stage.network], faults = _check_network(call, device)
            report["problems"] += faults
        if stage.name == EVALUATE and is_leader():
            report |= {"metrics": read_metrics(REPORTS), "predictions": _predict(call)}
    del report["stage"]


def try_family(family: Family, parent: Path) -> dict[str, Any]:
    """Check a family in a folder under `parent`. All processes call it; the leader reports."""
    name = family.full_name
    report: dict[str, Any] = {"stage": "its set-up", "networks": {}, "problems": []}
    started, unheard = time.perf_counter(), io.StringIO()
    (folder := parent / Path(name).name).mkdir(exist_ok=True)
    try:
        with chdir(folder), redirect_stdout(unheard), redirect_stderr(unheard):
            _check_stages(family, report)
    except Exception as error:
        problem = f"{name} fails in {report.pop('stage')}: {_explained(error)}"
        if process_count() > 1:  # the others are waiting for this one
            raise UserError(problem) from None
        report["problems"].append(problem)
    return {
        "ok": not report["problems"],
        "seconds": round(time.perf_counter() - started, 1),
        **report,
    }


def _explained(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return f"{error.name} is not installed. Run `make install`, or install that alone."
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if frame.filename.startswith(str(PACKAGE))][-1]
    place = f"{Path(ours.filename).relative_to(PACKAGE)}, line {ours.lineno}"
    return f"{type(error).__name__} at {place} ({first_line(error)}). {_ADVICE}"
