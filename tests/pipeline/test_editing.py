"""Negative prompts, image-to-image and inpainting, on the smoke model."""

import base64
import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vlrepro
from support import image_bytes, run, the_error
from vlrepro.nn.resize import to_square

NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8))
MIDDLE = np.pad(np.ones((7, 9), bool), [(4, 5), (3, 4)])
MASK = Image.fromarray(MIDDLE)
WITH_HOLE = Image.merge(
    "LA", [Image.new("L", MASK.size, 255), Image.fromarray(~MIDDLE).convert("L")]
)


@pytest.fixture(scope="module")
def model(smoke):
    return vlrepro.load(smoke)


def drawn(model, prompt="red heart", **options):
    (image,) = model.generate(prompt, **options)
    return np.asarray(image)


@pytest.mark.parametrize("sampler", ["ancestral", "dpmpp", "heun"])
def test_only_the_masked_part_is_redrawn_and_nothing_of_it_shows(model, sampler):
    result = drawn(model, init_image=NOISE, mask=MASK, sampler=sampler)
    assert np.array_equal(result[~MIDDLE], np.asarray(NOISE)[~MIDDLE])
    blanked = Image.composite(Image.new("RGB", (16, 16), "black"), NOISE, MASK)
    assert np.array_equal(result, drawn(model, init_image=blanked, mask=MASK, sampler=sampler))
    elsewhere = drawn(
        model, init_image=Image.new("RGB", (16, 16), "blue"), mask=MASK, sampler=sampler
    )
    assert not np.array_equal(result[MIDDLE], elsewhere[MIDDLE])


def test_strength_leads_from_the_picture_to_a_new_one(model):
    picture = drawn(model, "blue square", seed=9)
    results = [drawn(model, init_image=Image.fromarray(picture), strength=s) for s in (0, 0.1, 1)]
    distances = [np.abs(result.astype(int) - picture).mean() for result in results]
    assert 0 == distances[0] < distances[1] < distances[2]
    assert np.array_equal(results[-1], drawn(model))


@given(st.integers(1, 150), st.integers(1, 150), st.sampled_from(["RGB", "RGBA", "L", "P", "1"]))
def test_any_picture_and_its_mask_are_fitted_alike(model, width, height, mode):
    picture, mask = NOISE.resize((width, height)).convert(mode), Image.new("L", (width, height))
    mask.paste(255, (0, 0, width, height // 2 + 1))
    result = drawn(model, init_image=picture, mask=mask, steps=1)
    fitted = to_square(picture.convert("RGB"), 16, "crop", (255, 255, 255))
    is_kept = to_square(mask.convert("RGB"), 16, "crop", (0, 0, 0))[..., 0] < 128
    assert np.array_equal(result[is_kept], fitted[is_kept])


def test_the_models_own_framing_is_used(smoke, tmp_path):
    config = shutil.copytree(smoke / "models", tmp_path / "model") / "config.json"
    content = json.loads(config.read_text())
    assert content["framing"] == {"fit": "crop", "background": "white"}
    config.write_text(json.dumps(content | {"framing": {"fit": "pad", "background": "#0000ff"}}))
    result = drawn(
        vlrepro.load(config.parent), init_image=Image.new("RGB", (80, 20), "red"), strength=0
    )
    assert result[[0, 8], 8].tolist() == [[0, 0, 255], [255, 0, 0]]
    config.write_text(json.dumps(content | {"framing": {"fit": "frame", "background": "white"}}))
    small, mask = Image.new("RGB", (4, 4)), Image.new("L", (100, 100), 255)
    result = drawn(vlrepro.load(config.parent), init_image=small, mask=mask)
    assert (result[np.pad(np.zeros((4, 4), bool), 6, constant_values=True)] == 255).all()


def test_masks_as_people_save_them_mean_the_same(model):
    on_nothing = Image.new("RGBA", (16, 16))
    on_nothing.paste("white", mask=MASK)
    masks = [
        on_nothing,
        MASK.convert("P"),
        Image.fromarray(MIDDLE.astype(np.uint16) * 65535),
        image_bytes(MASK.convert("RGB"), "JPEG", quality=90),
        base64.b64encode(image_bytes(MASK.resize((160, 160)))).decode(),
    ]
    expected = drawn(model, init_image=NOISE, mask=MASK)
    for mask in masks:
        assert np.array_equal(drawn(model, init_image=NOISE, mask=mask), expected)


def test_inpainting_works_inside_a_callers_inference_mode(smoke, model):
    with torch.inference_mode():
        inside = drawn(vlrepro.load(smoke), init_image=NOISE, mask=MASK)
    assert np.array_equal(inside, drawn(model, init_image=NOISE, mask=MASK))


def test_guidance_leads_away_from_the_negative_prompt(model, capsys):
    assert np.array_equal(drawn(model, negative="red heart", guidance=5), drawn(model, guidance=1))
    assert np.array_equal(drawn(model, negative=" "), drawn(model))
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"mask": MASK}, "a mask needs a picture"),
        ({"init_image": NOISE, "mask": WITH_HOLE}, "white with a transparent hole"),
        ({"strength": 0.5}, "a strength needs a picture"),
        ({"init_image": NOISE, "strength": 50}, "from 0"),
        ({"init_image": NOISE, "strength": float("nan")}, "from 0"),
        ({"init_image": NOISE, "strength": "high"}, "from 0"),
        ({"init_image": "gone.png"}, "the image 'gone.png' is no file"),
        ({"init_image": b"text"}, "cannot be used"),
        ({"init_image": NOISE, "mask": "gone.png"}, "the mask 'gone.png' is no file"),
        ({"init_image": NOISE, "mask": Image.new("L", (30, 10), 255)}, "other proportions"),
        ({"init_image": NOISE, "mask": Image.fromarray(MIDDLE.astype(np.uint8))}, "no white"),
        ({"init_image": NOISE, "mask": NOISE}, "has colours"),
        ({"init_image": NOISE, "mask": MIDDLE}, "the mask is an array"),
        ({"negative": "cat", "guidance": 1}, "would do nothing"),
        ({"negative": ["a"]}, '"negative" must be text'),
        ({"negative": "cat " * 200}, "reads at most"),
    ],
)
def test_a_bad_row_is_refused_before_anything_is_written(model, tmp_path, row, message):
    with pytest.raises(vlrepro.UserError, match=f"^row 2.*{message}"):
        model.predict([{"prompt": "cat"}, {"prompt": "cat", **row}], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_metadata_draws_every_picture_again(smoke, tmp_path):
    NOISE.resize((90, 60)).save(picture := tmp_path / "in.jpg")
    MASK.resize((90, 60)).save(mask := tmp_path / "mask.png")
    common = "vlrepro", "generate", "cat", "--model", smoke, "--out", "first"
    run(tmp_path, *common, "--steps", "3,2", "--sampler", "ddim", "--negative", "dog")
    run(tmp_path, *common, "--image", picture, "--mask", mask, "--strength", 0.7, "--count", 2)
    assert "needs a picture" in the_error(run(tmp_path, *common, "--mask", mask, check=False))
    picture.unlink()
    mask.unlink()
    again = "vlrepro", "predict", "first/metadata.jsonl", "--model", smoke, "--out"
    assert "metadata.jsonl" not in run(tmp_path, *again, "second").stderr

    def files(name):
        found = filter(lambda path: path.is_file(), (tmp_path / name).rglob("*"))
        return {path.name: path.read_bytes() for path in found}

    assert len(files("first")) == 6
    assert files("first") == files("second")
    assert "another model" in run(tmp_path, *again, "third", "--checkpoint", 90).stderr


def test_drawing_imports_neither_transformers_nor_mlflow(smoke, tmp_path):
    command = "vlrepro", "generate", "cat", "--model", smoke, "--out", tmp_path
    said = run(tmp_path, *command, is_cold=True, PYTHONPROFILEIMPORTTIME="1").stderr
    imported = {line.split("|")[-1].strip() for line in said.splitlines()}
    assert "torch" in imported
    assert not imported & {"transformers", "mlflow", "torch._dynamo", "matplotlib", "gradio"}
