"""What every family checks in a row, and how `vlrepro predict` goes through a file."""

import base64
import json
import re
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from torch import nn

import vlrepro
from support import ROOT, image_bytes
from vlrepro.cli import predict as command
from vlrepro.io.files import json_lines
from vlrepro.pipeline.predicting import BasePredictor

CASCADE, LONG = ROOT / "tests/stored/version-1/models", "word " * 30_000


class Lengths(BasePredictor):
    """Like most families, it holds all the rows that it is given."""

    _row_keys = "prompt", "seed", "negative", "init_image", "captions"

    def __init__(self, folder=None): ...

    def _results(self, rows, beside, out):
        for row, place in list(rows):
            if row["prompt"] == "bad":
                raise vlrepro.UserError(f"{place}: bad")
            yield {"length": len(row["prompt"])}


@pytest.fixture
def predict(tmp_path, monkeypatch):
    def of_rows(rows):
        (file := tmp_path / "rows.jsonl").write_text(json_lines(rows))
        command.predict(file, CASCADE, out=tmp_path / "out")

    monkeypatch.setattr("vlrepro.cli.models.before_imports", lambda: None)
    monkeypatch.setattr(command, "load_predictor", lambda model: model.predictor())
    monkeypatch.setattr(command, "_BATCH_ROWS", 2)
    return of_rows


@pytest.mark.parametrize("key", ["sede", "Seed", "negative_prompt", "image", "caption"])
def test_a_key_that_may_mean_another_is_refused(key):
    with pytest.raises(vlrepro.UserError, match=f"row 2: '{key}' is not a known key. Rename it"):
        Lengths().predict([{"prompt": "a"}, {"prompt": "a", key: 1}])


@pytest.mark.parametrize(
    ("key", "message"), [("CFG", "Rename it 'guidance'"), ("size", "has no setting 'size'")]
)
def test_another_programs_setting_is_refused(key, message):
    with pytest.raises(vlrepro.UserError, match=message):
        vlrepro.load(CASCADE).predict([{"prompt": "red", key: 7}])


def test_the_networks_of_a_users_predictor_are_found_wherever_it_holds_them():
    first, second, third, fourth = (nn.Linear(1, 1) for _ in range(4))

    class Own(BasePredictor):
        _results = None

        def __init__(self):
            self._encoder = SimpleNamespace(network=first, owner=self, library=nn)
            self.stack = nn.Sequential(nn.Linear(1, 1))
            self.layer = self.stack[0]
            self.heads = {"left": second, "right": [third, fourth], "again": first}

    names = "encoder", "heads.left", "heads.right.0", "heads.right.1"
    own = Own()
    assert own.networks == dict(zip(names, (first, second, third, fourth), strict=True)) | {
        "stack": own.stack
    }


def test_notes_in_a_row_are_named_once_and_do_no_harm(capsys):
    row = {"prompt": "a", "id": 1, "image_id": 2, "label": 3, "prompt_source": 4}
    assert Lengths().predict([row, row]) == [{"length": 1}] * 2
    assert re.findall(r"the key '(\w+)' is not used", capsys.readouterr().err) == [*row][1:]


@pytest.mark.parametrize(
    "value", [LONG, ["a", [LONG]], np.array(["a", LONG], object), ["word"] * 300_000], ids=type
)
def test_a_huge_text_is_refused_before_the_family_sees_it(value):
    with pytest.raises(vlrepro.UserError, match=r'row 1: "captions" has .* characters'):
        Lengths().predict([{"prompt": "bad", "captions": value}])


def test_a_huge_prompt_is_not_tokenised_and_a_picture_may_be_as_long(monkeypatch):
    model = vlrepro.load(CASCADE)
    noise = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    picture = base64.b64encode(image_bytes(Image.fromarray(noise))).decode()
    assert len(picture) > len(LONG)
    assert model.predict([{"prompt": "red", "init_image": picture}])
    monkeypatch.setattr(model.inner, "encoder", None)
    for options in ({"prompts": LONG}, {"prompts": "red", "negative": LONG}):
        with pytest.raises(vlrepro.UserError, match="a text of 150,000 characters"):
            model.generate(**options)


def test_a_file_is_never_held_whole_and_a_failure_prints_nothing(
    predict, monkeypatch, tmp_path, capsys
):
    monkeypatch.setattr(command, "load_predictor", Lengths)
    (file := tmp_path / "large.jsonl").write_text(
        json_lines({"prompt": "a" * (50_000 + number)} for number in range(301))
    )
    tracemalloc.start()
    try:
        command.predict(file, CASCADE)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < file.stat().st_size / 3
    assert capsys.readouterr().out == json_lines({"length": 50_000 + n} for n in range(301))
    with pytest.raises(vlrepro.UserError, match="line 5: bad"):
        predict([{"prompt": "a"}] * 4 + [{"prompt": "bad"}])
    assert not capsys.readouterr().out


def test_pictures_are_numbered_across_batches_and_all_rows_are_checked_first(
    predict, tmp_path, capsys
):
    rows = [{"prompt": "red", "seed": seed, "steps": 1} for seed in range(3)]
    with pytest.raises(vlrepro.UserError, match="line 4: steps must be at least 1"):
        predict([*rows, {"prompt": "red", "steps": 0}])
    assert not (tmp_path / "out").exists()
    predict(rows)
    assert [*map(json.loads, capsys.readouterr().out.splitlines())] == [
        {"prompt": "red", "seed": n, "image": str(tmp_path / f"out/0000{n}-red.png")}
        for n in range(3)
    ]


@pytest.mark.parametrize(
    ("guidance", "effect"),
    [(1, "do nothing"), (0.5, "be drawn instead of avoided"), ([3, 0], "be drawn")],
)
def test_a_negative_prompt_that_would_not_be_avoided_is_refused(guidance, effect):
    model = vlrepro.load(CASCADE)
    with pytest.raises(vlrepro.UserError, match=f"the negative prompt would {effect}"):
        model.generate("red", negative="blue", guidance=guidance)
    steered, plain = (model.generate("red", negative=n, guidance=[3, 1]) for n in ("blue", None))
    assert steered != plain


def test_guidance_that_no_step_would_get_is_refused(monkeypatch):
    model = vlrepro.load(CASCADE)
    sampling = replace(model.inner.sampling, steps=8, guidance_interval=(-3, 0))
    monkeypatch.setattr(model.inner, "sampling", sampling)
    edit = {"init_image": model.generate("red", negative="blue")[0], "strength": 0.2}
    assert model.generate("red", **edit)  # as the last steps of any of its pictures are unguided
    for asked in ({"negative": "blue"}, {"guidance": 5}):
        with pytest.raises(vlrepro.UserError, match=r"strength of 0\.2 no step lies in"):
            model.generate("red", **edit, **asked)
    with pytest.raises(vlrepro.UserError, match="prompt 1: none of the 2 steps"):
        model.generate("red", steps=2)
