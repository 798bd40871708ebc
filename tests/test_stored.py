"""What each version of the stored formats holds must open for ever."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import vlrepro
from support import CPU, ROOT
from vlrepro.data.encoded import Encodings
from vlrepro.data.pairs import Pairs
from vlrepro.engine.checkpoints import Checkpoints
from vlrepro.files import FORMAT_VERSION

STORED = ROOT / "tests/stored"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path, monkeypatch):
    """A tiny cascade with a random T5, trained on generated squares of red and blue."""
    monkeypatch.setenv("VLREPRO_DEVICE", "cpu")
    return shutil.copytree(STORED / f"version-{request.param}", tmp_path / "copy")


def test_a_model_draws_what_it_drew(stored):
    model = vlrepro.load(stored / "models")
    for prompt in ("red", "blue"):
        (image,), expected = model.generate(prompt), Image.open(stored / f"{prompt}.png")
        assert np.abs(np.asarray(image, int) - np.asarray(expected)).max() <= 2


def test_a_checkpoint_holds_the_weights_that_were_saved(stored):
    state = Checkpoints(stored / "checkpoints", keep=1).latest()
    saved = load_file(stored / "models/unets/base/model.safetensors")
    torch.testing.assert_close(dict(state["average"]), saved, rtol=0, atol=0)


def test_prepared_and_encoded_data_open_whole(stored):
    encodings = Encodings(stored / "encoded", stored / "models/text_encoder", CPU)
    pairs = Pairs(stored / "prepared", encodings, "train")
    rows = np.arange(len(pairs))
    reddish = (pairs.pixels(rows)[:, 0, 0, 0] > 128).tolist()
    assert pairs.prepared.captions() == ["red" if red else "blue" for red in reddish]
    assert pairs.encoded.take(rows)[1].sum(1).tolist() == [5 if red else 6 for red in reddish]
    assert len(rows) == 8


@pytest.mark.parametrize("part", [".", "unets/base", "text_encoder"])
def test_a_newer_model_is_refused_with_advice_to_upgrade(stored, part):
    path = stored / "models" / part / "config.json"
    path.write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(vlrepro.UserError, match="Upgrade vlrepro"):
        vlrepro.load(stored / "models")
