"""Each family's stages against its params, and the `dvc.yaml` that is written from them."""

import subprocess
import sys
from dataclasses import asdict, replace

import pytest

from support import ROOT, environment
from vlrepro import UserError
from vlrepro.config.params import parse_yaml
from vlrepro.config.schema import flatten
from vlrepro.families.registry import family_packages, find_family, with_variants
from vlrepro.io.layout import LINKS
from vlrepro.io.links import NOTHING
from vlrepro.pipeline.dvc_yaml import render_pipeline, require_declared
from vlrepro.pipeline.linking import link_weights
from vlrepro.project.presets import changed_params, render_preset

FAMILIES = pytest.mark.parametrize(
    "family",
    [f for name in family_packages() for f in with_variants(name)],
    ids=lambda f: f.full_name,
)
SIGN = find_family("sign")


def test_the_checkouts_generated_files_are_up_to_date():
    """Not its params.yaml files, which users edit before they run the tests."""
    script = """from generate import generated
print(*(path for path, text in generated(False).items() if path.read_text() != text))"""
    command, variables = [sys.executable, "-c", script], environment(is_cold=True)
    stale = subprocess.check_output(command, cwd=ROOT / "scripts", env=variables, text=True)
    assert stale.split() == [], "Run `make pipelines`."


@pytest.mark.parametrize("family", with_variants("text-to-image"), ids=lambda f: f.full_name)
def test_the_main_pipelines_fit_on_two_screens(family):
    assert len(render_pipeline(family).splitlines()) <= 160


@FAMILIES
def test_every_param_belongs_to_a_stage(family):
    stages = family.expanded(changed_params(family, None, []))
    listed = tuple(f"{key}." for stage in stages for key in stage.params)
    keys = flatten(parse_yaml(render_preset(family, family.default_preset), ""))
    unlisted = {key for key in keys if not f"{key}.".startswith(listed)}
    assert unlisted - {"data.max_cut_share"} == {"data.credit"}  # `evaluate`'s fingerprint has both
    # DVC's run cache ignores these keys.
    assert not {"size", "nfiles"} & {part for key in keys for part in key.split(".")}


@FAMILIES
def test_the_default_preset_names_every_key(family):
    written = parse_yaml(render_preset(family, family.default_preset), "")
    assert flatten(asdict(changed_params(family, None, []))).keys() == flatten(written).keys()


def test_rewriting_keeps_a_users_stages_and_frozen_marks():
    old = render_pipeline(SIGN).replace(
        "  link:\n", "  mine: {cmd: 'true'}\n  link:\n    frozen: true\n"
    )
    old = old.replace("[.fingerprints/link.json]", "[.fingerprints/link.json, notes.txt]")
    assert parse_yaml(render_pipeline(SIGN, old=old), "") == parse_yaml(old, "")
    new = render_pipeline(find_family("autoencoder"), old=old, base=render_pipeline(SIGN))
    stages = parse_yaml(new, "")["stages"]
    assert (stages["mine"], stages["link"]["frozen"]) == ({"cmd": "true"}, True)
    assert "codes" in stages
    assert "train_translator" not in stages
    assert render_pipeline(find_family("autoencoder"), old=new) == new


def test_a_dependency_that_dvc_yaml_lacks_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dvc.yaml").write_text(render_pipeline(SIGN))
    require_declared(SIGN)
    stages = tuple(replace(stage, deps=(*stage.deps, "lexicon.txt")) for stage in SIGN.stages)
    with pytest.raises(UserError, match=r"lacks lexicon\.txt among its deps.*make pipelines"):
        require_declared(replace(SIGN, stages=stages))


@FAMILIES
def test_every_param_that_may_name_a_local_model_is_watched(family):
    params = changed_params(family, None, [])
    ends = ".model", ".weights", ".init_from", ".dinov2", ".clip", "_weights", ".bert", ".parser"
    values = flatten(asdict(params)).items()
    named = {
        k
        for k, v in values
        if k.endswith((*ends, ".tokenizer", ".teacher", ".sentence_encoder"))
        and isinstance(v, str | None)
    }
    named |= {k for k, _ in values if k.endswith(".models")}
    watched = {key for stage in family.expanded(params) for key in stage.weights}
    assert watched == {key for key in named if not key.endswith("final_weights")}


def test_a_list_of_models_is_watched_through_the_folder_of_its_local_ones(tmp_path, monkeypatch):
    family, others = find_family("captioner"), tmp_path.resolve() / "others"
    for folder in (
        others / "one",
        others / "two",
        tmp_path / "project/data/pretrained/a",
        tmp_path / "project/data/pretrained/b",
    ):
        folder.mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    for models, watched in [
        (["../others/one", "hub/model"], others / "one"),
        (["../others/one", "../others/two"], others),
        (["hub/model"], LINKS.resolve() / NOTHING),
        (["data/pretrained/a", "data/pretrained/b"], others.parent / "project/data/pretrained"),
    ]:
        params = changed_params(family, None, [("comparisons.models", models)])
        link_weights(family.expanded(params), params)
        assert (LINKS / "comparisons.models").resolve() == watched
    apart = ["data/pretrained/a", "../others/one"]
    params = changed_params(family, None, [("comparisons.models", apart)])
    with pytest.raises(UserError, match=r"comparisons\.models .* such as data/pretrained"):
        link_weights(family.expanded(params), params)
