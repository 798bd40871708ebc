"""Plain diffusers draws from a converted model what vlrepro draws."""

import json
import re
import shutil
from contextlib import chdir

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

import vlrepro
from support import ROOT
from vlrepro.cli.convert import convert
from vlrepro.io.files import hash_files
from vlrepro.pretrained.pipelines import PIXART, STABLE_DIFFUSION

GROUP = "latent"
pytestmark = pytest.mark.slow
LORA = {"rank": 2, "alpha": 6}


def levels_apart(one, other):
    assert one.size == other.size
    return np.abs(np.asarray(one, int) - np.asarray(other)).max()


def follow_card(out, block, **names):
    """Runs one of its examples as it is written."""
    code = re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.S)[block]
    with chdir(out):
        exec(code, names)
    return names


@pytest.mark.parametrize(
    ("kind", "prediction", "lora", "sampler"),
    [
        (PIXART, "epsilon", LORA, "dpmpp"),
        (PIXART, "v_prediction", None, "ancestral"),
        ("PixArtAlphaPipeline", "epsilon", None, "ddim"),
        (STABLE_DIFFUSION, "epsilon", None, "dpmpp"),
        (PIXART, "flow", None, "dpmpp"),
        (STABLE_DIFFUSION, "v_prediction", LORA, "ancestral"),
    ],
)
def test_the_cards_examples_draw_what_we_draw(
    pipeline_of, trained, tmp_path, kind, prediction, lora, sampler
):
    sampling = {"sampling.sampler": sampler, "sampling.width": 40, "sampling.height": 24}
    if prediction == "flow":
        prediction = "epsilon"
        sampling |= {"diffusion.process": "flow", "diffusion.shift": -1.0}
    project = trained(base := pipeline_of(kind, prediction), {"denoiser.lora": lora, **sampling})
    convert(out := tmp_path / "out", "diffusers", project)
    model, theirs = vlrepro.load(project), follow_card(out, 0)
    (ours,) = model.generate("red apple")
    assert type(theirs["pipe"]).__name__ == kind
    assert ours.size == (40, 24)
    assert levels_apart(ours, theirs["image"]) <= 2

    call = {"num_inference_steps": 4, "guidance_scale": 3.0, "width": 24, "height": 48}
    call |= {"use_resolution_binning": False, "clean_caption": False} if "PixArt" in kind else {}

    def drawn_by(pipeline, prompt="A Blue block"):
        return pipeline(prompt, generator=torch.Generator().manual_seed(7), **call).images[0]

    (ours,) = model.generate("A Blue block", seed=7, guidance=3, width=24, height=48)
    assert levels_apart(ours, drawn_by(theirs["pipe"])) <= 2
    call["negative_prompt"] = negative = "a longer one"
    (steered,) = model.generate("cat", seed=7, guidance=3, width=24, height=48, negative=negative)
    assert levels_apart(steered, drawn_by(theirs["pipe"], "cat")) <= 2
    del call["negative_prompt"]
    untouched = diffusers.DiffusionPipeline.from_pretrained(base)
    untouched.scheduler = theirs["pipe"].scheduler
    assert levels_apart(ours, drawn_by(untouched)) > 10
    if lora:
        untouched = diffusers.DiffusionPipeline.from_pretrained(base)
        assert levels_apart(ours, drawn_by(follow_card(out, 1, base=untouched)["base"])) <= 2
    texts = "".join(p.read_text() for p in out.rglob("*") if p.suffix in (".json", ".md"))
    assert str(tmp_path.parent) not in texts


def test_a_new_model_converts_to_the_same_bytes_twice_and_reads_back(
    pipeline_of, trained, tiny_t5, tmp_path
):
    parts = {"text_encoder.model": str(tiny_t5), "vae.model": str(pipeline_of(PIXART) / "vae")}
    credit = {"data.credit": "Ann <b>& Bo</b>", "diffusion.prediction": "x"}
    project = trained(None, parts | credit, "latent-smoke")
    for name in ("out", "again"):
        convert(tmp_path / name, "diffusers", project)
    out = tmp_path / "out"
    assert hash_files(out) == hash_files(tmp_path / "again")
    assert "Ann &lt;b&gt;&amp; Bo" in (out / "README.md").read_text()
    (ours,) = vlrepro.load(project).generate("red apple")
    assert levels_apart(ours, follow_card(out, 0)["image"]) <= 2

    unmoved = trained(out, {"train.learning_rate": 1e-30, "sampling.guidance": 1.5})
    assert levels_apart(ours, *vlrepro.load(unmoved).generate("red apple")) <= 1
    with pytest.raises(vlrepro.UserError, match="is not an empty folder"):
        convert(out, "diffusers", project)


def test_a_bfloat16_encoder_converts_and_a_failure_leaves_nothing_in_the_way(
    pipeline_of, trained, tmp_path, monkeypatch
):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    project, out = trained(pipeline_of(PIXART), {"text_encoder.precision": "bfloat16"}), tmp_path
    with monkeypatch.context() as patched:
        patched.setattr("vlrepro.cli.convert._write_card", full_disk)
        with pytest.raises(OSError, match="No space"):
            convert(out, "diffusers", project)
    convert(out, "diffusers", project, ["last"])
    assert "of the checkpoint step-000000003" in (out / "README.md").read_text()
    assert (
        levels_apart(*vlrepro.load(project).generate("red apple"), follow_card(out, 0)["image"])
        <= 4
    )


@pytest.mark.parametrize(("name", "reason"), [("models", "pixel cascade"), ("captioner", "family")])
def test_other_models_are_refused_with_the_reason(tmp_path, name, reason):
    with pytest.raises(vlrepro.UserError, match=reason):
        convert(tmp_path / "out", "diffusers", ROOT / "tests/stored/version-1" / name)
    assert not (tmp_path / "out").exists()


def test_a_model_with_edited_code_is_refused(tmp_path):
    model = shutil.copytree(ROOT / "tests/stored/version-1/latent/models", tmp_path / "model")
    config = json.loads((model / "config.json").read_bytes())
    code = {"vlrepro/families/text_to_image/latent/network.py": "edited"}
    (model / "config.json").write_text(json.dumps(config | {"code": code}))
    with pytest.raises(vlrepro.UserError, match="edited code, which diffusers would not run"):
        convert(tmp_path / "out", "diffusers", model, trust_code=True)
    assert not (tmp_path / "out").exists()


def test_a_cascade_draws_only_its_own_size():
    model = vlrepro.load(ROOT / "tests/stored/version-1/models")
    (image,) = model.generate("red")
    assert model.generate("red", width=image.width, height=image.height) == [image]
    with pytest.raises(vlrepro.UserError, match=f"row 1: width must be {image.width}: a cascade"):
        model.predict([{"prompt": "red", "width": 512}])


def test_edits_are_those_of_diffusers_pipelines(pipeline_of, trained, tmp_path):
    project = trained(pipeline_of(STABLE_DIFFUSION), {"vae.buckets.step": 8})
    convert(out := tmp_path / "out", "diffusers", project)
    model, parts = vlrepro.load(project), follow_card(out, 0)["pipe"].components
    (picture,), middle = model.generate("blue"), np.pad(np.ones((16, 16), bool), 8)

    def both(kind, strength, mask=None):
        options = {"num_inference_steps": 8, "guidance_scale": 3, "negative_prompt": "a long dog"}
        options |= {"mask_image": mask.convert("L"), "width": 32, "height": 32} if mask else {}
        options |= {"strength": strength, "generator": torch.Generator().manual_seed(7)}
        theirs = kind(**parts, requires_safety_checker=False)("red", image=picture, **options)
        edit = {"negative": "a long dog", "init_image": picture, "strength": strength, "mask": mask}
        return *model.generate("red", seed=7, steps=8, guidance=3, **edit), theirs.images[0]

    assert levels_apart(*both(diffusers.StableDiffusionImg2ImgPipeline, 0.6)) <= 2
    for strength in (0.6, 1):
        mask = Image.fromarray(middle)
        ours, theirs = both(diffusers.StableDiffusionInpaintPipeline, strength, mask)
        assert levels_apart(ours, Image.composite(theirs, picture, mask)) <= 2
        assert np.array_equal(np.asarray(ours)[~middle], np.asarray(picture)[~middle])

    wide = picture.resize((300, 180))
    assert model.generate("red", init_image=wide)[0].size == (40, 24)
    assert model.generate("red", init_image=wide, width=16, height=48)[0].size == (16, 48)
