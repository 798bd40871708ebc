from pathlib import Path

import pytest

from vlrepro.config.params import plain_yaml
from vlrepro.config.schema import flatten
from vlrepro.families.registry import family_packages, find_family, with_variants
from vlrepro.project.init_params import first_params
from vlrepro.project.presets import kept_params, render_preset


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def after(family, start, changes, preset, to=None):
    present, wanted = find_family(family), find_family(to or family)
    Path("params.yaml").write_text(render_preset(present, start, list(changes.items())))
    return flatten(plain_yaml(render_preset(wanted, preset, kept_params(present, wanted, preset))))


@pytest.mark.parametrize("family", family_packages())
def test_own_data_stays_and_all_else_is_the_presets(family, capsys):
    own = {"data.source": "data/mine", "data.credit": "Ann", "data.split_seed": 4}
    stock = flatten(plain_yaml(render_preset(find_family(family), "default")))
    assert after(family, "smoke", {**own, "seed": 3}, "default") == stock | own
    assert "data.source stays data/mine" in capsys.readouterr().err


@pytest.mark.parametrize("name", family_packages())
def test_a_new_project_scores_validation_data_with_every_preset_unless_told_otherwise(name):
    def split(family, preset, *changes):
        return plain_yaml(first_params(family, preset, changes, None, None))["evaluate"]["split"]

    for family in with_variants(name):
        assert {split(family, preset) for preset in family.presets} == {"valid"}
    assert split(family, family.default_preset, ("evaluate.split", "test")) == "test"


@pytest.mark.parametrize("split", ["valid", "test"])
def test_the_scored_split_stays(split):
    chosen = {"evaluate.split": split}
    assert after("sign", "smoke", chosen, "smoke", "reasoning")["evaluate.split"] == split


def test_params_that_are_written_anew_score_validation_data():
    sign = find_family("sign")
    assert kept_params(sign, sign, "default") == [("evaluate.split", "valid")]


def test_how_it_is_read_stays_too_and_the_presets_way_does_not_come():
    own = {"data.source": "a.csv", "data.caption_column": 2, "data.encoding": "gbk"}
    assert own.items() <= after("text-to-image", "smoke", own, "conceptual-captions").items()
    assert own.items() <= after("text-to-image", "smoke", own, "smoke", "captioner").items()
    streams = {"data.source": "a", "keypoints.streams": {"hand": [0, 1]}}
    assert after("sign", "smoke", streams, "default")["keypoints.streams.hand"] == [0, 1]


def test_a_presets_data_gives_way_unless_the_user_has_put_it_there():
    assert after("autoencoder", "mnist", {}, "default")["data.source"] == "openmoji"
    assert after("sign", "csl-daily", {}, "smoke")["data.source"] == "generated-signer"
    Path("data/csl-daily").mkdir(parents=True)
    assert after("sign", "csl-daily", {}, "smoke")["data.source"] == "data/csl-daily"
    assert after("sign", "csl-daily", {}, "boston104")["data.source"] == "data/boston104"


def test_another_kind_of_data_is_said_to_go(capsys):
    found = after("sign", "smoke", {"data.source": "clips"}, "smoke", "reasoning")
    assert found["data.source"] == "generated-scenes"
    assert "another kind of data than clips" in capsys.readouterr().err


def test_a_users_own_choices_stay_and_a_presets_do_not():
    own = {"data.source": "a", "keypoints.bones": [[0, 1]], "data.split_by": "signer"}
    found = after("sign", "smoke", own, "isolated", "sign/isolated")
    assert (own | {"data.test_share": 0.2}).items() <= found.items()
    assert after("sign", "smoke", {"data.source": "a"}, "boston104")["keypoints.bones"] is False
    own = {"data.source": "a", "data.test_share": 0.3}
    assert own.items() <= after("reasoning", "smoke", own, "photos", "reasoning/photos").items()
