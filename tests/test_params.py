import contextlib
from dataclasses import asdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vlrepro.config.params import parse_yaml, read_params, validate
from vlrepro.config.schema import flatten
from vlrepro.errors import UserError
from vlrepro.families.registry import find_family
from vlrepro.families.text_to_image.cascade.network import UNet, as_outputs
from vlrepro.families.text_to_image.cascade.settings import Params
from vlrepro.project.presets import parse_change, render_preset

FAMILY = find_family("text-to-image")
DEFAULT = render_preset(FAMILY, "default")


def preset(name, *changes):
    text = render_preset(FAMILY, name, [parse_change(change) for change in changes])
    return validate(Params, parse_yaml(text, name), name)


def test_the_presets_are_those_promised():
    promised = [
        "conceptual-captions",
        "default",
        "gpu",
        "imagen",
        "photos",
        "photos-64",
        "smoke",
        "tiny",
    ]
    assert sorted(FAMILY.presets) == promised


def test_photos_64_draws_its_small_pictures_as_photos_does():
    small, large = preset("photos"), preset("photos-64")
    assert large.unets["base"] == small.unets["base"]
    for key, value in asdict(large.sampling).items():
        first = value[0] if key in ("steps", "guidance", "internal_guidance") else value
        assert key == "lowres_noise" or first == getattr(small.sampling, key)


@pytest.mark.parametrize(
    ("name", "text_width", "sizes"),
    [
        ("smoke", 512, [8, 16]),
        ("default", 512, [32, 64]),
        ("photos", 512, [32]),
        ("photos-64", 512, [32, 64]),
        ("gpu", 512, [64, 256]),
        ("conceptual-captions", 768, [64, 128]),
        ("imagen", 4096, [64, 256, 1024]),
    ],
)
def test_every_preset_is_commented_and_its_networks_run(name, text_width, sizes):
    dropped = 4 if name == "photos" else 0  # those about the second U-Net, which it lacks
    assert render_preset(FAMILY, name).count("  #") >= DEFAULT.count("  #") - dropped > 60
    assert render_preset(FAMILY, name).count("\n#") >= DEFAULT.count("\n#")
    params = preset(name)
    assert [unet.image_size for unet in params.cascade.values()] == sizes
    # DVC's run cache ignores these keys, and would serve a stale result when one changes.
    assert not {"size", "nfiles"} & {
        part for key in flatten(asdict(params)) for part in key.split(".")
    }
    for unet in params.cascade.values():
        with torch.device("meta"):
            model = UNet(unet.network, unet.image_size, text_width, bool(unet.lowres))
            images, level = torch.empty(2, 3, unet.image_size, unet.image_size), torch.empty(2)
            text, mask = torch.empty(2, 9, text_width), torch.empty(2, 9, dtype=torch.bool)
            lowres = (images, level) if unet.lowres else ()
            outputs = as_outputs(model(images, level, text, mask, *lowres))
            assert outputs.prediction.shape == images.shape


def test_the_imagen_preset_has_the_papers_sizes():
    with torch.device("meta"):
        unets = preset("imagen").cascade.values()
        models = [UNet(unet.network, unet.image_size, 4096, bool(unet.lowres)) for unet in unets]
    counts = [sum(weight.numel() for weight in model.parameters()) for model in models]
    assert counts == pytest.approx([2e9, 600e6, 400e6], rel=0.1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed: 0", "sed: 0", "sed is not a known key. Did you mean 'seed'?"),
        (
            "learning_rate:",
            "lerning_rate:",
            "unets.base.train.lerning_rate is not a known key. Did you mean 'learning_rate'?",
        ),
        (
            "max_noise:",
            "max_nose:",
            "unets.sr.lowres.max_nose is not a known key. Did you mean 'max_noise'?",
        ),
        (
            "image_size: 32",
            "image_size: 30",
            "unets.base.image_size is 30, but ",
        ),
        (
            "accumulation: 1",
            "accumulation: true",
            "accumulation is true, but it should be a valid integer",
        ),
        ("accumulation: 1", "accumulation: 0", "greater than or equal to 1"),
        ("accumulation: 1", "accumulation: 999", "cannot split a batch"),
        ("clip_norm: 1.0", "clip_norm: .nan", "should be a finite number"),
        ("sampler: ancestral", "sampler: eular", "'dpmpp', 'euler'"),
        ("heads: 4", "heads: 7", "heads is 7, but it must divide"),
        ("steps: [", "steps: [1, ", "sampling.steps has 3 values"),
        ("steps: [", "steps: [many, ", "sampling.steps"),
        ("- red heart", "- 100", "put quotes around it"),
        ("- red heart", "- kiss: man, woman", "put quotes around it"),
        ("  fit: crop", "\tfit: crop", "plain spaces, not tabs"),
        ("  fit: crop", "  source: twice", "give each key once"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, message):
    path = tmp_path / "params.yaml"
    path.write_text(DEFAULT.replace(old, new, 1))
    with pytest.raises(UserError) as error:
        read_params(Params, path)
    line = DEFAULT[: DEFAULT.index(old)].count("\n") + 1
    assert str(error.value).startswith(f"{path}, line {line}: ")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["data.image_size=48"], "Raise data.image_size"),
        (["unets.base.image_size=16"], r"unets.sr.lowres.image_size must be 16"),
        (["unets.sr.lowres=null"], r"unets.sr.lowres.image_size must be 32"),
        (["unets.base.diffusion.caption_drop=0", "sampling.guidance=2"], "cannot be guided"),
        (["sampling.lowres_noise=0.9"], "that sr trains with"),
        (["data.test_share=0.96"], "nothing to train on"),
        (["sampling.guidence=3"], "Did you mean 'guidance'"),
        (["seed.x=3"], "seed has no keys"),
        (["seed"], "has no value"),
    ],
)
def test_settings_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(UserError, match=message):
        preset("default", *changes)


@pytest.mark.parametrize("content", ["", "- a list", "seed: 0"])
def test_a_file_that_is_not_params_is_refused(tmp_path, content):
    (tmp_path / "params.yaml").write_text(content)
    with pytest.raises(UserError, match=r"should be a mapping|data is missing"):
        read_params(Params, tmp_path / "params.yaml")


def test_numbers_read_as_dvc_reads_them():
    changes = [
        "unets.sr.train.learning_rate=1e-3",
        "unets.sr.train.steps=1e4",
        "generate.prompts=[no]",
    ]
    params = preset("default", *changes)
    assert (params.unets["sr"].train.learning_rate, params.unets["sr"].train.steps) == (
        0.001,
        10000,
    )
    assert params.generate.prompts == ("no",)


def test_the_cascades_order_is_by_size():
    values = asdict(preset("imagen"))
    values["unets"] = dict(reversed(values["unets"].items()))
    assert list(validate(Params, values, "").cascade) == ["base", "sr", "sr1024"]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)


@given(st.data(), SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.text(), SCALARS))
def test_no_value_anywhere_gives_a_traceback(data, value):
    values = section = parse_yaml(DEFAULT, "")
    *parents, key = data.draw(st.sampled_from(list(flatten(values)))).split(".")
    for parent in parents:
        section = section[parent]
    section[key] = value
    with contextlib.suppress(UserError):
        assert isinstance(validate(Params, values, "params.yaml"), Params)
