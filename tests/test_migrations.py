"""The params of each release fit today's settings once they are migrated."""

import json
from dataclasses import asdict

import pytest

from support import ROOT, git
from vlrepro.config.migrations import MIGRATIONS, migrated, migrated_flat
from vlrepro.config.params import parse_yaml, plain_yaml, validate
from vlrepro.config.schema import flatten
from vlrepro.errors import UserError
from vlrepro.families.registry import find_family
from vlrepro.project.params_file import with_new_keys, with_safer_default
from vlrepro.project.presets import render_preset

FIRST, SECOND = "404faca", "f12ad86"
FAMILIES = "autoencoder", "captioner", "reasoning", "sign", "text_to_image"
RELEASED = [
    *((name, f"{FIRST}:src/vlrepro/{name}/presets/default.yaml") for name in FAMILIES),
    *((name, f"{SECOND}:src/vlrepro/families/{name}/presets/default.yaml") for name in FAMILIES),
    *(
        (f"{name}/{own}", f"{SECOND}:src/vlrepro/families/{name}/{own}/presets/{own}.yaml")
        for name, own in [
            ("reasoning", "photos"),
            ("sign", "isolated"),
            ("text_to_image", "latent"),
        ]
    ),
]


def released(name, file):
    return find_family(name.replace("_", "-")), git(ROOT, "show", file).rstrip("\n") + "\n"


@pytest.mark.parametrize(("name", "file"), RELEASED)
def test_released_params_gain_every_key_and_keep_every_line(name, file):
    family, old = released(name, file)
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
