"""A card names the networks that the runs really had."""

import pytest

from vlrepro.config.params import plain_yaml
from vlrepro.config.schema import flatten
from vlrepro.doctor.tiny import tiny_families
from vlrepro.families.registry import find_family

DIT = "custom.networks.dit"


def default_params(family):
    return flatten(plain_yaml(family.presets[family.default_preset].read_text()))


@pytest.mark.parametrize("family", tiny_families(), ids=lambda family: family.full_name)
def test_a_users_network_takes_the_place_of_each_built_in_one(family):
    params, card = default_params(family), family.card
    keys = [key for key in params if key.endswith(("network.custom", "decoder.custom"))]
    assert bool(keys) == bool(card.networks)
    usual = card.of_runs([params]).summary
    own = card.of_runs([params | {f"{key}.function": DIT for key in keys}]).summary
    assert own.count(DIT) == len(keys)
    for built_in in card.networks.values():
        assert built_in in usual
        assert built_in not in own


def test_a_study_names_each_network_and_choice_once():
    family = find_family("text-to-image")
    usual = {key: value for key, value in default_params(family).items() if ".sr." not in key}
    own = {key: value for key, value in usual.items() if not key.endswith("custom")} | {
        "unets.base.network.custom.function": DIT,
        "unets.base.diffusion.process": "flow",
        "unets.base.diffusion.custom.function": "custom.flow.loss",
    }
    assert family.card.of_runs([usual, own, own]).summary == (
        f"{family.card.summary} The base network is a U-Net or built by {DIT}. "
        "The base noising process is vp or flow. "
        "The base objective is the built-in one or custom.flow.loss. The sampler is ancestral."
    )
