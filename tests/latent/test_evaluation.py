"""The pictures that a latent model's scores stand beside."""

from contextlib import chdir

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from support import metrics_of
from vlrepro.config.params import read_params
from vlrepro.data.images import decode
from vlrepro.families.text_to_image.latent import evaluate as stage
from vlrepro.families.text_to_image.latent.settings import Params
from vlrepro.nn.resize import to_pixels, to_shape, to_square, to_unit
from vlrepro.pretrained.pipelines import STABLE_DIFFUSION

GROUP = "latent"
pytestmark = pytest.mark.slow
WHITE = 255, 255, 255


def squared(pixels):
    return to_square(Image.fromarray(np.asarray(pixels)), 32, "crop", WHITE).astype(int)


@pytest.mark.parametrize("changes", [{}, {"denoiser.lora": None, "diffusion.prediction": "v"}])
def test_the_untouched_model_and_the_reconstructions_are_diffusers_own(
    pipeline_of, trained, monkeypatch, capsys, changes
):
    project = trained(base := pipeline_of(STABLE_DIFFUSION), changes)
    assert ("must learn anew" in capsys.readouterr().err) == bool(changes)
    assert {"model", "untouched", "reconstruction"} <= metrics_of(project)["prompt_match"].keys()
    monkeypatch.setattr(stage, "score_model", lambda evaluation, *_: evaluation)
    with chdir(project):
        evaluation = stage.evaluate(params := read_params(Params), lambda config: None)
    held_out, numbers = evaluation.held_out, list(range(len(evaluation.captions)))
    (untouched,) = evaluation.rivals(numbers).values()
    (rebuilt,) = evaluation.ceilings(held_out, np.array(numbers)).values()
    assert np.abs(untouched.astype(int) - evaluation.samples(numbers)).max() > 10

    pipeline = diffusers.DiffusionPipeline.from_pretrained(base)
    pipeline.scheduler = diffusers.DPMSolverMultistepScheduler.from_config(
        pipeline.scheduler.config, timestep_spacing="linspace"
    )
    files = (project / params.data.source).glob("*.jpg")
    originals = [decode(file.read_bytes()) for file in files]
    assert len(set(held_out.buckets)) > 1
    for n in numbers:
        height, width = (4 * held_out.shapes[n]).tolist()
        generator = torch.Generator().manual_seed(evaluation.seeds[n])
        (drawn,) = pipeline(evaluation.captions[n], height, width, 4, generator=generator).images
        assert np.abs(squared(drawn) - untouched[n]).max() <= 2

        (original,) = (o for o in originals if (squared(o) == evaluation.real([n])[0]).all())
        assert np.sign(original.width - original.height) == np.sign(width - height)
        images = to_unit(torch.from_numpy(to_shape(original, (height, width), "crop", WHITE)))
        assert (
            np.abs(squared(to_pixels(pipeline.vae(images[None]).sample[0])) - rebuilt[n]).max() <= 2
        )
