"""With default settings, little of a source is lost, no change unseen, and no path stored."""

import json
import shutil
import time
from functools import partial
from pathlib import Path

import pytest
import torch

from sources import Collected, settings, write
from vlrepro.data.encoded import check_encoded, write_encoded
from vlrepro.data.links import source_links
from vlrepro.data.preparation import prepare
from vlrepro.data.settings import TextEncoderSettings
from vlrepro.data.sources.recognise import open_source
from vlrepro.errors import UserError
from vlrepro.families.registry import find_family
from vlrepro.families.text_to_image.cascade.train import stored_config
from vlrepro.families.text_to_image.data import check_scoring
from vlrepro.io.layout import LINKS
from vlrepro.pipeline.code import Source
from vlrepro.pipeline.family import Call
from vlrepro.pipeline.fingerprints import Fingerprints
from vlrepro.pipeline.image_stages import open_data, run_download, run_link
from vlrepro.pretrained.hub import find_pretrained
from vlrepro.pretrained.text_encoders import LIMIT, TextEncoder, load_prompt_encoder
from vlrepro.project.presets import changed_params

CPU, DEFAULT_SHARE = torch.device("cpu"), settings().max_rejected_share


def captioned(folder, captions):
    for grey, caption in enumerate(captions):
        write(folder, {f"{grey}.png": grey, f"{grey}.txt": caption})
    return folder


def test_more_than_a_twentieth_of_a_local_source_rejected_stops_the_run(tmp_path):
    write(captioned(tmp_path, "x" * 20), {"0.png": b"damaged"})
    result = Collected(tmp_path, max_rejected_share=DEFAULT_SHARE)
    assert result.manifest["tallies"]["rejected"] == [1, 20]
    write(tmp_path, {"1.png": b"damaged"})
    with pytest.raises(UserError, match=r"2 of 20 .*max_rejected_share allows 0\.05 .* to 0\.1\."):
        Collected(tmp_path, max_rejected_share=DEFAULT_SHARE)
    assert Collected(tmp_path, max_rejected_share=0.1).manifest["tallies"]["rejected"] == [2, 20]


def test_copies_of_held_out_pictures_are_counted_apart(tmp_path):
    captioned(tmp_path / "train", "abcd")
    captioned(tmp_path / "test", "a")
    tallies = Collected(tmp_path, max_rejected_share=DEFAULT_SHARE).manifest["tallies"]
    assert tallies == {"rejected": [0, 5], "copies_left_out": [1, 4]}


def test_stored_names_have_no_folder_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home/ann"))
    names = [
        home / "pictures/a.png",
        home / "lost.png",
        r"C:\Users\ann\b.png",
        "data:image/png,ann",
    ]
    table = "".join(json.dumps({"image": str(name), "text": "x"}) + "\n" for name in names)
    write(tmp_path, {"home/ann/pictures/a.png": 1, "tables/t.jsonl": table})
    result = Collected(tmp_path / "tables/t.jsonl")
    assert "ann" not in str(vars(result))
    assert [*result.reasons] == [".../lost.png", ".../b.png", "data:image/png"]


def test_nor_has_a_models_config():
    change = "unets.base.network.aids.teacher", "/home/ann/resnet"
    unet = changed_params(find_family("text-to-image"), None, [change]).unets["base"]
    assert stored_config(unet)["network"]["aids"]["teacher"] == ".../resnet"


def encoded(folder, t5, captions, *changes):
    """Runs `encode`'s work at 12 pieces, and returns the encoder."""
    Collected(captioned(folder / "source", captions), folder=folder)
    prepare(folder / "raw", folder / "prepared", settings(image_size=4))
    fixed = [("generate.prompts", ["a"]), ("evaluate.dinov2", None)]
    params = changed_params(find_family("text-to-image"), None, [*fixed, *changes])
    encoder = TextEncoder(find_pretrained(str(t5), "key"), 12, CPU)
    chosen, check = (
        TextEncoderSettings("", 12, 8, True, True, "float32", False),
        partial(check_scoring, params, encoder),
    )
    write_encoded(folder / "prepared", folder / "encoded", encoder, chosen, check)
    return encoder


def test_more_than_a_tenth_of_the_captions_cut_stops_the_run(tmp_path, tiny_t5):
    captions = [*"abcdefgh", "a photograph of Rex", "猫" * 1000 + " Rex"]
    with pytest.raises(UserError, match=r"2 of 10 .*max_pieces.* data\.max_cut_share to 0\.2\."):
        encoded(tmp_path / "a", tiny_t5, captions)
    assert not (tmp_path / "a/encoded").exists()
    encoded(tmp_path / "b", tiny_t5, captions, ("data.max_cut_share", 0.2))
    manifest = json.loads((tmp_path / "b/encoded/manifest.json").read_bytes())
    assert manifest["tallies"] == {"cut": [2, 10]}
    with pytest.raises(UserError, match=r"allows 0\.1 "):
        check_encoded(tmp_path / "b/encoded", 0.1, LIMIT)


@pytest.mark.parametrize("name", ["text-to-image", "text-to-image/latent", "captioner"])
def test_another_cut_share_reruns_only_the_scoring(name):
    family = find_family(name)
    fingerprints = Fingerprints(family, changed_params(family, None, []), Source())
    watching = (s for s in fingerprints.stages if "data.max_cut_share" in fingerprints.inputs(s)[1])
    assert [stage.name for stage in watching] == ["evaluate"]


@pytest.mark.parametrize("load", [load_prompt_encoder, TextEncoder.load])
def test_a_prompt_may_have_only_the_unknown_letters_of_the_captions(tmp_path, tiny_t5, load):
    encoded(tmp_path, tiny_t5, [*"abcd", "piñata"]).save(tmp_path / "t5", copy_weights=True)
    encoder = load(tmp_path / "t5", CPU)
    encoder.check_prompts([("piñata!", "line 1")])
    with pytest.raises(
        UserError, match=r"line 2: .* has '猫', '🐱', which the text encoder cannot"
    ):
        encoder.check_prompts([("ñ 猫 🐱", "line 2")])
    (tmp_path / "t5/unknown-in-captions.txt").unlink()  # as an earlier version stored it
    assert load(tmp_path / "t5", CPU).reads("piñata")


def test_a_huge_caption_in_a_table_costs_its_row_and_little_time(tmp_path):
    table = f'image,caption\n0.png,"{"a cat " * 2_500_000}"\n1.png,one'
    write(tmp_path, {"0.png": 0, "1.png": 1, "metadata.csv": table})
    start, result = time.process_time(), Collected(tmp_path)
    assert (result.captions, result.reasons) == ({1: ["one"]}, {"0.png": "caption too long"})
    assert time.process_time() - start < 8


@pytest.mark.parametrize("files", [{"a.png": 1}, {"img/a.png": 1, "test.txt": "a.png"}])
def test_files_in_a_folder_that_holds_the_project_are_refused(tmp_path, monkeypatch, files):
    def links(table):
        return source_links(data := settings(source=table), lambda: open_source(data))

    mine = write(tmp_path.resolve() / "mine", {**files, "t.csv": "image,caption\na.png,one"})
    (mine / "project").mkdir()
    monkeypatch.chdir(mine / "project")
    with pytest.raises(UserError, match=r"would not see them change\. Move .* data/mine"):
        links("../t.csv")
    shutil.copytree(mine, "data/mine", ignore=shutil.ignore_patterns("project"))
    assert Path("data/mine").resolve() in links("data/mine/t.csv").values()


def test_pictures_in_a_folder_that_the_table_newly_names_are_watched(tmp_path, monkeypatch):
    files = {"all/old/a.png": 1, "all/new/b.png": 2, "t.csv": "image,caption\nall/old/a.png,one"}
    (write(tmp_path, files) / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    family = find_family("text-to-image")
    params = changed_params(family, None, [("data.source", "../t.csv")])
    link, download = (Call(family, stage, params, is_tracked=False) for stage in family.stages[:2])
    run_link(link, open_data)
    assert (LINKS / "images").resolve().name == "old"
    write(tmp_path, {"t.csv": files["t.csv"] + "\nall/new/b.png,two"})
    run_download(download, open_data)
    assert (LINKS / "images").resolve().name == "all"
