"""Clips in three dimensions, and the skeletons and channels that come with them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sign_files import params, prepared, write_rows
from support import shared
from vlrepro.errors import UserError
from vlrepro.families.sign.clips import ClipFormat, looks_like_depth, with_gaps
from vlrepro.families.sign.poses import Poses, random_affine
from vlrepro.families.sign.skeletons import find_skeleton, kinect_order

POINTS = np.random.default_rng(0).normal(0, 0.3, (9, 6, 3)).astype(np.float32)
DEEP = ClipFormat(find_skeleton("other", 6), 0, 0, has_depth=True)
# Where the SDK's joints are in the order that starts at the head.
SDK = [11, 10, 1, 0, 2, 4, 6, 8, 3, 5, 7, 9, 12, 14, 16, 18, 13, 15, 17, 19]


def train_split(folder, array, *changes):
    (source := folder / "source").mkdir(exist_ok=True)
    np.save(source / "a.npy", array)
    write_rows(source / "train.jsonl", [{"keypoints": "a.npy", "gloss": "A"}])
    return prepared(source, *changes)[0]


@given(st.floats(-np.pi, np.pi), st.floats(0.1, 1000), st.floats(-5, 5))
def test_place_size_and_angle_do_not_matter(angle, size, place):
    poses = Poses.of(DEEP, params("keypoints.shoulders=[2, 3]").keypoints, {})
    cos, sin = np.cos(angle), np.sin(angle)
    other = size * (POINTS @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]) + place)
    ours, theirs = (poses.plain(DEEP.complete(points, ""), None) for points in (POINTS, other))
    assert ours.shape == (9, 6, poses.channels)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert np.abs(ours[:, 3, 3] - ours[:, 2, 3]).mean() > 0.1  # depth is there,
    assert (ours[:, 3, 3] - ours[:, 2, 3]).mean() == pytest.approx(0, abs=1e-5)  # and faces us


def test_augmentation_moves_all_three_axes_and_no_confidence():
    pose, settings = DEEP.complete(POINTS, ""), params("augment.shear=0.1").augment
    changed = random_affine(pose, settings, np.random.default_rng(0)) != pose
    assert changed.all((0, 1)).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("scale", "offset", "is_depth"),
    [
        (1, (0, 0, 2.4), True),  # a depth camera's metres
        (1000, (0, 0, 2400), True),
        (0.2, (0.5, 0.5, 2.4), True),
        (100, (300, 300, 2400), True),  # pixels and millimetres
        (1, (0, 0, 0), True),
        ((100, 100, 0.1), (300, 300, 0.8), False),
        ((1, 1, 0.1), (0, 0, 0.8), False),
        ((100, 100, 2), (300, 300, 7), False),  # a heat map's peaks
        ((0.2, 0.2, 10), (0.5, 0.5, 80), False),  # percentages
    ],
)
def test_depth_is_told_from_confidence(scale, offset, is_depth):
    assert looks_like_depth(POINTS * scale + offset) == is_depth


@pytest.mark.parametrize("channels", [3, 4])
def test_depth_survives_preparing_and_exporting(tmp_path, channels):
    array = np.dstack([POINTS + np.float32([0, 0, 2.4]), np.full((9, 6), 0.8, np.float32)])
    array[4, 1] = np.nan
    split = train_split(tmp_path, array := array[..., :channels])
    assert split.form.has_depth
    np.testing.assert_allclose(split.clips[0][4, 1], [*array[[3, 5], 1, :3].mean(0), 0], atol=1e-6)
    assert np.array_equal(
        split.form.complete(with_gaps(split.clips[0], split.form), ""), split.clips[0]
    )
    with pytest.raises(UserError, match="row 1: the array has only x and y"):
        split.form.complete(array[..., :2], "row 1")


def test_kinects_orders_are_known_by_their_bones(tmp_path):
    array = np.load(shared("small-faults/sign-kinect-depth-taken-for-confidence.npy"))
    skeleton = train_split(tmp_path, array).form.skeleton
    assert (skeleton.name, skeleton.shoulders) == ("kinect-head-first", (2, 3))
    flat = train_split(tmp_path, array, "data.third_channel=ignore")
    assert flat.form.skeleton.name == "other"  # as a release read it
    assert kinect_order(array[:, SDK]) == "kinect"
    assert kinect_order(array[:, [*SDK, 1, 8, 8, 9, 9]]) == "kinect"
    assert kinect_order(array[:, np.random.default_rng(0).permutation(20)]) == "other"


def test_mediapipes_four_channels_and_its_larger_skeletons_are_read(tmp_path):
    array = np.load(shared("small-faults/sign-mediapipe-four-channels.npy"))
    split = train_split(tmp_path, array)
    form, whole = split.form, split.clips[0]
    assert (form.has_depth, whole.shape) == (False, (30, 75, 3))
    assert not whole[:, 33:54, 2].any()  # the left hand is all zeros, though "visible"
    array[:, 54:, 3] = 0  # as MediaPipe itself gives a hand
    with_face = np.insert(array, [33] * 468, 0.5, axis=1)
    for same in (
        array,
        array[..., :3],
        array[..., :2],
        with_face,
        with_gaps(split.clips[0], split.form),
    ):
        assert form.channel_mismatch(same) is None
        np.testing.assert_allclose(form.complete(same, ""), whole, atol=1e-6)
    assert train_split(tmp_path, array, "data.third_channel=depth").clips[0].shape[2] == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("keypoints.shoulders=[2, 6]", "keypoints.shoulders has the joint 6"),
        ("keypoints.shoulders=[2, 2]", "two different joints"),
        ("keypoints.bones=[[0, 9]]", "keypoints.bones has the joint 9"),
    ],
)
def test_named_joints_must_exist(change, message):
    with pytest.raises(UserError, match=message):
        Poses.of(DEEP, params(change).keypoints, {})


def test_named_bones_give_each_joints_offset():
    poses = Poses.of(DEEP, params("keypoints.bones=[[4, 1]]").keypoints, {})
    offsets = poses.features(DEEP.complete(POINTS, ""))[..., -3:]
    assert np.array_equal(offsets[:, 1], POINTS[:, 1] - POINTS[:, 4])
    assert not np.delete(offsets, 1, axis=1).any()


def test_confidence_in_place_of_depth_is_doubted():
    assert "seems to have confidence" in DEEP.channel_mismatch(np.abs(POINTS) * (300, 300, 0.5))
    assert DEEP.channel_mismatch(POINTS) is DEEP.channel_mismatch(1000 * POINTS) is None


def test_a_joint_whose_confidence_is_always_0_is_missing():
    array = np.dstack([POINTS, np.tile(np.float32(np.arange(6) != 4), (9, 1))])
    form = ClipFormat(DEEP.skeleton, 1, 0, has_depth=True, has_four_channels=True)
    assert np.array_equal(form.complete(array, "")[..., 3], array[..., 3])
