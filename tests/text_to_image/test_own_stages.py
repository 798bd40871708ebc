"""A flow with a user's objective, sampler and metric, through all stages of both variants."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import support
import vlrepro
from family_checks import run_stages
from support import ROOT, append, metrics_of, new_project, set_params

pytestmark = pytest.mark.slow
KID = """
def kid(held_out):
    import torch

    from vlrepro.metrics.distribution import compare
    from vlrepro.pretrained.features import Dinov2

    dinov2 = Dinov2("random:dinov2", "", 28, torch.device("cpu"))
    real = dinov2(np.stack([row["real"] for row in held_out.rows]))
    return compare(real, dinov2(np.stack([each["image"] for each in held_out.predictions])))["kid"]
"""
SAMPLER = {"function": "custom.samplers.ddim_with_eta", "settings": {"eta": 0.3}}


@pytest.fixture(scope="module", params=["tiny", "latent-tiny"])
def project(request, tmp_path_factory):
    folder = new_project(tmp_path_factory.mktemp("own"), "text-to-image", preset=request.param)
    shutil.copytree(ROOT / "examples/custom", folder / "src/custom", dirs_exist_ok=True)
    append(folder / "src/custom/metrics.py", KID)
    diffusion = "unets.base.diffusion" if request.param == "tiny" else "diffusion"
    changes = {
        f"{diffusion}.process": "flow",
        f"{diffusion}.prediction": "v",
        f"{diffusion}.custom": {"function": "custom.objectives.flow_matching"},
        "evaluate.images": 20,
        "sampling.sampler": SAMPLER,
        "evaluate.extra_metrics": {"kid": {"function": "custom.metrics.kid"}},
    }
    set_params(folder, changes)
    run_stages(folder)
    return folder


def test_an_own_metric_sees_the_samples_that_ours_do(project):
    metrics = metrics_of(project)
    assert metrics["extra"]["kid"]["model"] == metrics["dinov2"]["model"]["kid"] != 0


def test_the_model_carries_its_sampler_and_a_request_names_no_function(project, tmp_path):
    moved = shutil.copytree(project / "models", tmp_path / "moved")
    with pytest.raises(vlrepro.UserError, match=r"src/custom/samplers\.py.*trust_code=True"):
        vlrepro.load(moved)
    model = vlrepro.load(moved, trust_code=True)
    (first,) = model.predict([{"prompt": "red square"}], out=tmp_path / "out")
    recipe = json.loads((tmp_path / "out/metadata.jsonl").read_text())
    assert recipe["sampler"] == SAMPLER["function"]
    again, other = model.predict([recipe, recipe | {"sampler": "heun"}])
    assert np.array_equal(again["image"], Image.open(first["image"]))
    assert not np.array_equal(again["image"], other["image"])
    with pytest.raises(vlrepro.UserError, match="sampler must be one of"):
        model.predict([recipe | {"sampler": SAMPLER}])


def test_two_processes_learn_from_an_own_objective_what_one_does(project, tmp_path):
    shared = shutil.copytree(project, tmp_path / "shared", ignore=shutil.ignore_patterns("work"))
    (history,) = [path for path in project.glob("reports/**/train.csv") if path.parent.name != "sr"]
    (again := shared / history.relative_to(project)).unlink()
    result = support.run_stages(shared, "train", VLREPRO_PROCESSES="2", VLREPRO_DEVICE="cpu")
    assert "examples, 2 processes" in result.stderr
    pd.testing.assert_frame_equal(pd.read_csv(again), pd.read_csv(history), rtol=1e-4)


@pytest.mark.parametrize(("factor", "said"), [(-1, "loss of"), (0, "Look in")])
def test_an_own_objective_is_named_if_it_or_its_gradient_is_not_finite(
    project, tmp_path, factor, said
):
    copy = shutil.copytree(project, tmp_path / "copy", ignore=shutil.ignore_patterns("work"))
    support.edit(copy / "src/custom/objectives.py", ".mean()", f".mean().mul({factor}).sqrt()")
    message = support.the_error(support.run_stages(copy, "train", check=False))
    assert f"{said} custom.objectives.flow_matching " in message
