"""Users' clips, the original's pickles, the generated signer, and what is done to a pose."""

import gzip
import io
import json
import os
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sign_files import SENTENCES, clip_of, params, prepared, write_pickles, write_rows, write_split
from vlrepro import UserError
from vlrepro.families.sign.clips import ClipFormat, checked_array
from vlrepro.families.sign.continuous.data import random_speed
from vlrepro.families.sign.continuous.model import RecogniserConfig
from vlrepro.families.sign.continuous.network import heads_of
from vlrepro.families.sign.data import export
from vlrepro.families.sign.poses import Poses, random_affine
from vlrepro.families.sign.signer import GLOSSES, lexicon, sentences, write_signer
from vlrepro.families.sign.skeletons import find_skeleton
from vlrepro.families.sign.sources import generated_source, user_source

SMOKE = params()


@pytest.fixture
def source(tmp_path):
    write_split(tmp_path / "clips", "train")
    return tmp_path / "clips"


def test_validation_is_carved_and_more_clips_move_none(source):
    train, valid, test = prepared(source, "data.valid_share=0.4")
    assert (len(train) + len(valid), len(test)) == (8, 0)
    assert 0 < len(valid) < 8
    write_split(source, "train", SENTENCES * 3)
    assert set(valid.rows) == set(prepared(source, "data.valid_share=0.4")[1].rows) & {
        *train.rows,
        *valid.rows,
    }
    assert len(prepared(source, "data.valid_share=0.0001")[1]) == 1
    write_split(source, "dev", ["A", "B"])
    assert list(map(len, prepared(source))) == [24, 2, 0]


def test_a_messy_table_reads_like_a_clean_one(source):
    clean, *_ = prepared(source, "data.valid_share=0")
    rows = [json.loads(line) for line in (source / "train.jsonl").read_text().splitlines()]
    (source / "sub").mkdir()
    np.savez(source / "sub/a.npz", keypoints=np.load(source / "train-0.npy"), other=[1])
    np.save(source / "train-1.npy", np.asfortranarray(np.load(source / "train-1.npy"), ">f8"))
    np.save(source / "train-2.npy", np.load(source / "train-2.npy")[:, None])
    rows[0] |= {"keypoints": "sub\\a.npz", "name": "train-0.npy", "gloss": ["A", "B"]}
    rows[1] |= {"gloss": " B\u00a0 A\t", "text": None, "signer": float("nan"), "more": {}}
    (source / "train.jsonl").write_bytes("\r\n\r\n".join(map(json.dumps, rows)).encode("utf-16"))
    messy, *_ = prepared(source, "data.valid_share=0")
    assert messy.about == clean.about


class Hostile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((9, 8)), r"has the shape \(9, 8\), but it must be frames × joints × 2, 3 or 4"),
        (np.ones((2, 9, 5)), r"has the shape \(2, 9, 5\)"),
        (np.ones((0, 4, 2)), "at least one frame"),
        (np.ones((9, 5, 2)), "with 5 joints, but the first training clip has 4"),
        (np.array([[["a", "b"]]]), "not a regular array of numbers"),
        (np.array([Hostile("made")]), "could run code"),
    ],
)
def test_a_wrong_array_is_named(source, array, message, monkeypatch):
    monkeypatch.chdir(source)
    np.save(source / "train-3.npy", array)
    with pytest.raises(UserError, match=rf"train.jsonl, line 4: .*{message}"):
        prepared(source)
    assert not (source / "made").exists()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"keypoints": "gone.npy", "gloss": "A"}, "'gone.npy' is no file"),
        ({"keypoints": "train.jsonl", "gloss": "A"}, "cannot be read"),
        ({"gloss": "A"}, '"keypoints" must be the path'),
        ({"keypoints": "train-0.npy"}, '"gloss" is missing'),
        ({"keypoints": "train-0.npy", "gloss": {}}, '"gloss" must be text'),
        ({"keypoints": "train-0.npy", "gloss": " "}, "its gloss is empty, and no other"),
    ],
)
def test_a_wrong_row_is_named(source, row, message):
    write_rows(source / "train.jsonl", [row])
    with pytest.raises(UserError, match=f"train.jsonl, line 1.*{message}"):
        prepared(source)


def test_the_originals_pickles_import_with_their_classes(tmp_path):
    source = write_pickles(tmp_path / "phoenix")
    test = source / "Phoenix-2014T.test"
    records = pickle.loads(test.read_bytes())
    test.write_bytes(gzip.compress(test.read_bytes()))
    train, valid, test = prepared(source, preset="phoenix-2014t")
    assert train.about["glosses"] == ["<UNK>", "<PAD>", "</S>", "REGEN", "MORGEN", "WIND"]
    assert valid.rows[0] == ("dev/0", "MORGEN REGEN", "morgen regen .", None)
    np.testing.assert_array_equal(test.clips[1], records["test/1"]["keypoint"])


class HostileStorage(Hostile):
    def __reduce__(self):
        torch.save(Hostile(self.path), inner := io.BytesIO(), _use_new_zipfile_serialization=False)
        return torch.storage._load_from_bytes, (inner.getvalue(),)


@pytest.mark.parametrize("name", ["Phoenix-2014T.dev", "gloss2ids.pkl"])
@pytest.mark.parametrize("kind", [Hostile, HostileStorage])
def test_a_pickle_runs_no_code(tmp_path, kind, name):
    source = write_pickles(tmp_path / "phoenix")
    (source / name).write_bytes(pickle.dumps({"a": kind(tmp_path / "made")}))
    with pytest.raises(UserError, match=rf"{name} is not a whole pickle of plain data \(it wants"):
        prepared(source)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("gap", [(np.nan, np.nan, 1), (0, 0, 0), (7, 7, 0.1), (np.inf, 1, 1)])
def test_missing_points_are_filled_and_marked(gap):
    clip = np.ones((5, 133, 3), np.float32) * np.float32([[[t + 1, 9, 1]] for t in range(5)])
    clip[:, 9, 1] = 40
    clip[1:3, 7] = clip[:, 91:112] = gap
    whole = ClipFormat(find_skeleton("auto", 133), 1.0, 0.2).complete(clip, "")
    assert whole[:, 7].tolist() == [[1, 9, 1], [2, 9, 0], [3, 9, 0], [4, 9, 1], [5, 9, 1]]
    assert (whole[:, 91:112] == (whole[:, 9] * (1, 1, 0))[:, None]).all()  # on the wrist


@pytest.mark.parametrize("channels", [2, 3])
def test_minus_one_marks_a_gap_and_is_no_depth(source, channels):
    for number, path in enumerate(sorted(source.glob("*.npy"))):
        clip = np.pad(np.load(path), ((0, 0), (0, 0), (0, channels - 2)), constant_values=0.5)
        clip[:, :2] = -1 if number < 4 else clip[:, :2]
        np.save(path, clip)
    train, *_ = prepared(source, "data.valid_share=0")
    usual = 0.5 if channels == 3 else 1
    assert train.clips[0][0, :, 2].tolist() == [0, 0, usual, usual]
    assert (train.clips[7][..., 2] == usual).all()


def test_a_table_that_is_no_split_is_not_swapped_for_one(source):
    write_rows(source / "subset.jsonl", [])
    assert user_source(str(source / "train.jsonl")) == user_source(str(source))
    with pytest.raises(UserError, match=r"subset.jsonl, but .* train.jsonl beside it"):
        user_source(str(source / "subset.jsonl"))


def test_a_damaged_archive_is_named(source):
    with (path := source / "train-3.npy").open("wb") as file:
        np.savez_compressed(file, keypoints=clip_of("A B"))
    path.write_bytes(path.read_bytes()[:63] + b"\xff" * 26 + path.read_bytes()[89:])
    with pytest.raises(UserError, match=r"line 4: .*train-3.npy cannot be read"):
        prepared(source)


def test_an_estimators_tensor_is_an_array():
    tensor = torch.full((3, 4, 2), 2, dtype=torch.bfloat16, requires_grad=True)
    np.testing.assert_array_equal(checked_array(tensor, ""), np.full((3, 4, 2), 2))


@pytest.mark.parametrize(("joints", "name"), [(543, "mediapipe-holistic"), (4, "other")])
def test_depth_is_not_taken_for_confidence(tmp_path, joints, name):
    write_split(source := tmp_path / "clips", "train", ["A"], joints)
    points = clip_of("A", joints) / 1000
    points[3, -1] = 0
    np.save(source / "train-0.npy", np.dstack([points, -points[..., 0]]))
    train, *_ = prepared(source)
    assert train.about["clip_format"]["skeleton"] == name
    assert np.argwhere(train.clips[0][..., -1] != 1).tolist() == [[3, joints - 1]]


@pytest.mark.parametrize("joints", [133, 543, 553])
def test_built_in_skeletons_have_the_published_streams(joints):
    streams = Poses(find_skeleton("auto", joints), SMOKE.keypoints, {}).streams
    sizes = {name: len(set(stream)) for name, stream in streams.items()}
    assert sizes == {"left": 27, "right": 27, "face": 26, "body": 79}
    assert heads_of(streams, None) == {
        "body": ["body"],
        "fuse": ["body", "face", "left", "right"],
        "left": ["left", "face"],
        "right": ["right", "face"],
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("keypoints.streams={a: [0, 2-4]}", "keypoints.streams.a has the joint 4, but the clips"),
        ("keypoints.streams={a: [3-1]}", "rising spans"),
        ("keypoints.anchor=4", "keypoints.anchor has the joint 4"),
        ("network.output_heads={a: [body, hand]}", "'hand' is no stream"),
        ("data.skeleton=coco-wholebody", "has 133 joints, but the clips have 4"),
    ],
)
def test_params_that_do_not_fit_the_skeleton_are_named(source, change, message):
    def build():
        config = params(change)
        return RecogniserConfig.fitted(
            prepared(source, change)[0], config.keypoints, config.network
        ).build()

    with pytest.raises(UserError, match=message):
        build()


def test_the_three_normalisations(source):
    clip = np.float32([[[0, 0, 0.5], [210, 260, 1], [105, 65, 1]]])
    by_frame = Poses(find_skeleton("auto", 3), params(preset="phoenix-2014").keypoints, {})
    assert by_frame.normalised(clip, None).tolist() == [[[-1, 1, 0.5], [1, -1, 1], [0, 0.5, 1]]]
    for joints in (4, 133):
        poses = Poses(find_skeleton("auto", joints), SMOKE.keypoints, {})
        clip = np.dstack([points := clip_of("A", joints), points[..., 0] ** 0])
        elsewhere = poses.plain(clip * (0.01, 0.01, 1) + (3, 5, 0), None)
        np.testing.assert_allclose(poses.plain(clip, None), elsewhere, atol=1e-4)
    write_split(source, "train", signer=len)
    config, train = params("keypoints.normalise=signer"), prepared(source, "data.valid_share=0")[0]
    poses = RecogniserConfig.fitted(train, config.keypoints, config.network).poses
    theirs = [clip for clip, row in zip(train.clips, train.rows, strict=True) if row.signer == "3"]
    points = poses.normalised(np.concatenate(theirs), "3")[..., :2]
    np.testing.assert_allclose(points.mean(0), 0, atol=1e-4)
    assert np.median(points.std(0)) == pytest.approx(1, abs=1e-4)
    assert (poses.normalised(theirs[0], "new") == poses.normalised(theirs[0], None)).all()


@given(st.integers(0, 10**6))
def test_rotation_keeps_distances_and_confidence(seed):
    rng = np.random.default_rng(seed)
    pose = np.float32(rng.normal(size=(3, 4, 3)))
    turned = random_affine(pose, replace(SMOKE.augment, stretch=0, shift=0), rng)
    before, after = (points[..., 0] + 1j * points[..., 1] for points in (pose, turned))
    turns = after / before
    np.testing.assert_allclose(turns, turns[0, 0] / abs(turns[0, 0]), atol=1e-4)
    assert abs(np.angle(turns[0, 0], deg=True)) <= 15.001
    assert (turned[..., 2] == pose[..., 2]).all()


@given(st.integers(1, 90), st.integers(1, 70), st.sampled_from(["random", "smooth"]))
def test_resampling_keeps_the_order_and_room_for_the_labels(count, fewest, frames):
    pose, rng = np.float32(np.arange(count))[:, None, None], np.random.default_rng(count)
    settings = replace(SMOKE.augment, length=(0.5, 1.5), frames=frames)
    times = random_speed(pose, (fewest, 60), settings, rng).ravel()
    assert max(fewest, min(count // 2, 60)) <= len(times) <= max(fewest, min(1.5 * count, 60))
    assert (np.diff(times) >= -1e-4).all()
    assert 0 <= times[0] <= times[-1] <= count - 0.999


@pytest.mark.parametrize("joints", [4, 75])
def test_exported_clips_read_back_the_same(source, tmp_path, joints):
    write_split(source, "train", joints=joints, text=str.lower, signer=len)
    clip = np.load(source / "train-1.npy")
    clip[2, 1] = np.nan
    np.save(source / "train-1.npy", clip)
    before = prepared(source)[0].about
    export(tmp_path / "prepared-1", tmp_path / "out")
    assert prepared(tmp_path / "out")[0].about["files"] == before["files"]


def test_generated_splits_share_no_person_and_no_sentence(tmp_path):
    write_signer(tmp_path, replace(SMOKE.signer, train=60, valid=20, test=20), 0)
    rows = [
        [e.row for e in generated_source(tmp_path).entries(s)] for s in ("train", "valid", "test")
    ]
    for field in ("gloss", "text", "signer"):
        sets = [{getattr(row, field) for row in split} for split in rows]
        assert len(set.union(*sets)) == sum(map(len, sets))
    assert len(set(lexicon().values())) == len(GLOSSES)
    english = dict(sentences())
    assert len(set(english.values())) == len(english)
    assert english["YESTERDAY CHILD CUP CUP RED BUY"] == "the child bought the red cups yesterday ."
    assert english["MOTHER KEY LOSE QUESTION"] == "does mother lose the key ?"


def test_a_third_channel_unlike_trainings_is_doubted():
    form, clip = ClipFormat(find_skeleton("auto", 4), 0.8, 0), np.ones((30, 4, 3), np.float32)
    clip[5:] = 0  # a hand that is seldom seen
    assert form.channel_mismatch(clip) is form.channel_mismatch(clip[..., :2]) is None
    assert "has depth" in form.channel_mismatch(clip * (1, 1, -0.3) * (np.arange(4) == 0)[:, None])
    assert form.channel_mismatch(clip * (1, 1, 0.1)) is None  # a poor view, on the same scale
    assert "about 90, and training had 0.8" in form.channel_mismatch(clip * 90)


def test_a_split_without_a_detected_point_is_refused(source):
    for path in source.glob("*.npy"):
        np.save(path, np.load(path) * np.nan)
    with pytest.raises(UserError, match="no detected point, and no other train clip"):
        prepared(source)
