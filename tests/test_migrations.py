"""The params of each release fit today's settings once they are migrated."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from releases import FIRST_RELEASE, SECOND_RELEASE, released_files
from vlrepro.config.migrations import MIGRATIONS, migrated, migrated_flat
from vlrepro.config.params import parse_yaml, plain_yaml, validate
from vlrepro.config.schema import flatten
from vlrepro.errors import UserError
from vlrepro.families.registry import find_family
from vlrepro.pipeline.dvc_yaml import render_pipeline
from vlrepro.project.presets import render_preset
from vlrepro.project.upgrade.params_file import with_new_keys, with_safer_default

FAMILIES = "autoencoder", "captioner", "reasoning", "sign", "text_to_image"
VARIANTS = "reasoning/photos", "sign/isolated", "text_to_image/latent"
RELEASED = [
    *((FIRST_RELEASE, name) for name in FAMILIES),
    *((SECOND_RELEASE, name) for name in (*FAMILIES, *VARIANTS)),
]
# A new project starts with other values for these. A released project keeps its own.
RETUNED = {
    "text_to_image": {
        "unets.base.train.weight_decay",
        "unets.sr.lowres.crop_size",
        "unets.sr.network.efficient",
        "unets.sr.network.widths",
        "unets.sr.network.residual_blocks",
        "unets.sr.network.positions",
        "unets.sr.diffusion.shift",
        "unets.sr.train.steps",
        "unets.sr.preview.every_steps",
        "sampling.steps",
        "sampling.lowres_noise",
    }
}


def released(release, name):
    """Today's family, and the text of its default params in a release."""
    family = find_family(name.replace("_", "-"))
    folder = f"src/vlrepro/{name}" if release == FIRST_RELEASE else f"src/vlrepro/families/{name}"
    return family, released_files(release)[
        f"{folder}/presets/{family.default_preset}.yaml"
    ].decode()


@pytest.mark.parametrize("name", FAMILIES)
def test_every_released_stage_output_preset_and_key_remains(name):
    def outputs(stage):
        body = stage.get("do", stage)
        entries = [*body["outs"], *body.get("metrics", [])]
        return {entry if isinstance(entry, str) else next(iter(entry)) for entry in entries}

    (family, params), files = released(FIRST_RELEASE, name), released_files(FIRST_RELEASE)
    stages = plain_yaml(render_pipeline(family))["stages"]
    pipeline = plain_yaml(files[f"src/vlrepro/{name}/pipeline.yaml"].decode())
    for stage, old in pipeline["stages"].items():
        assert outputs(old) <= outputs(stages[stage])
        assert list(old.get("foreach", [])) == list(stages[stage].get("foreach", []))
    presets = {Path(path).stem for path in files if f"/{name}/presets/" in path}
    assert presets <= family.presets.keys()
    default = flatten(plain_yaml(render_preset(family, "default")))
    changed = {key for key, value in flatten(plain_yaml(params)).items() if default[key] != value}
    assert changed - {"data.max_rejected_share"} == RETUNED.get(name, set())


@pytest.mark.parametrize(("release", "name"), RELEASED)
def test_released_params_gain_every_key_and_keep_every_line(release, name):
    family, old = released(release, name)
    preset = render_preset(family, family.default_preset)
    new, keys = with_new_keys(old, family.params_type, preset)
    remaining = iter(new.splitlines())
    assert all(line in remaining for line in old.splitlines())
    assert "data.max_cut_share" in keys or name == "sign/isolated"
    params = validate(family.params_type, plain_yaml(new), "params.yaml")
    assert params == validate(family.params_type, migrated(plain_yaml(old)), "stored")
    assert flatten(plain_yaml(new)).keys() == flatten(asdict(params)).keys()
    stored = flatten(plain_yaml(old))
    assert migrated_flat(stored) == flatten(migrated(plain_yaml(old)))
    assert migrated(plain_yaml(preset)) == plain_yaml(preset)


@pytest.mark.parametrize(
    ("index", "line"), [(0, "  enabled: false"), (1, "  learns_ends: false  # ")]
)
def test_a_new_key_has_the_old_behaviour_and_its_comment(index, line):
    family, old = released(*RELEASED[index])
    assert line in with_new_keys(old, family.params_type, render_preset(family, "default"))[0]


def test_params_that_lack_a_key_are_sent_to_upgrade():
    family, old = released(*RELEASED[0])
    with pytest.raises(UserError, match=r"is missing\..* run `vlrepro upgrade`"):
        validate(family.params_type, parse_yaml(old, "params.yaml"), "params.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "a: {blind_share: 0, captions_per_example: 1}  # mine\r\n",
        "a: &shared\n  blind_share: 0\n  captions_per_example: 1\n\n# mine\nb: *shared\n",
        "a: &shared {blind_share: 0, captions_per_example: 1}\nb:\n  <<: *shared  # mine\n",
        json.dumps({"a": {"blind_share": 0, "captions_per_example": 1}}, indent=2) + "  # mine",
    ],
)
def test_keys_are_added_to_yaml_of_any_style(text):
    new, _ = with_new_keys(text, None, "")
    assert plain_yaml(new) == migrated(plain_yaml(text)) != plain_yaml(text)
    assert "# mine" in new


def with_safer_defaults(text, history, preset="data: {split_by: auto, max_rejected_share: null}"):
    messages = []
    for default in MIGRATIONS[1].safer_defaults:
        text, message = with_safer_default(text, default, history, preset)
        messages += [message] if message else []
    return text, messages


def test_old_defaults_are_replaced_in_place():
    old = 'data:\r\n  split_by:  "clip"  # mine\r\n  max_rejected_share: 0.5\r\n'
    old += "evaluate: {split: test}"
    new, messages = with_safer_defaults(old, "+  split: test  # or split: valid\n")
    assert new == old.replace('"clip"', "auto").replace("0.5", "null").replace("test", "valid")
    assert len(messages) == 3
    assert with_safer_defaults(old, "", preset="")[0] == old.replace("test", "valid")


def test_values_that_a_user_chose_stay():
    old = "data: {max_rejected_share: 0.4}\nevaluate:\n  split: test\n"
    new, (message,) = with_safer_defaults(old, "-  split: valid\n+  split: test\n")
    assert new == old
    assert message.startswith("evaluate.split stays test")
