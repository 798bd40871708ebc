"""What the joints of an array are: their streams, their bones, and which are the shoulders."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vlrepro.errors import UserError

COCO, MEDIAPIPE, OTHER = "coco-wholebody", "mediapipe-holistic", "other"
KINECT, KINECT_HEAD_FIRST = "kinect", "kinect-head-first"
Streams = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Skeleton:
    name: str
    joints: int
    streams: Streams
    bones: Sequence[tuple[int, int]] = ()  # parent and child; a joint's own bone comes first
    shoulders: tuple[int, int] | None = None


def _hand(arm: Sequence[int], first: int) -> list[tuple[int, int]]:
    """Both pose estimators number a hand alike: the wrist, then four joints for each finger."""
    fingers = ([first, *range(first + 1 + 4 * n, first + 5 + 4 * n)] for n in range(5))
    return [bone for chain in ([*arm, first], *fingers) for bone in pairwise(chain)]


def _streams(left: Sequence[int], right: Sequence[int], face: Sequence[int]) -> Streams:
    body = list(dict.fromkeys([*left, *right, *face]))
    return {"left": left, "right": right, "face": face, "body": body}


def _coco() -> Skeleton:
    face = [23, 26, 29, 33, 36, 39, 41, 43, 46, 48, 53, 56, 59, 62, 65, 68]
    face += [*range(71, 78), 79, 80, 81]
    left, right = [0, 1, 3, 5, 7, 9, *range(91, 112)], [0, 2, 4, 6, 8, 10, *range(112, 133)]
    bones = [*_hand([5, 7, 9], 91), *_hand([6, 8, 10], 112), (5, 6), (5, 11), (6, 12)]
    bones += [(0, joint) for joint in (1, 2, 3, 4, *range(23, 91))]
    return Skeleton(COCO, 133, _streams(left, right, face), bones, (5, 6))


def _mediapipe(joints: int) -> Skeleton:
    """The pose's 33 points, the face mesh if there is one, the left hand, then the right."""
    mesh = [234, 58, 149, 378, 288, 454, 63, 66, 296, 293, 1, 2, 33, 133, 362, 263]
    mesh += [61, 39, 37, 0, 267, 269, 291, 314, 17, 84]
    face = [33 + point for point in mesh] if joints > 75 else list(range(11))
    left, right = joints - 42, joints - 21
    streams = _streams(
        [0, 2, 7, 11, 13, 15, *range(left, right)],
        [0, 5, 8, 12, 14, 16, *range(right, joints)],
        face,
    )
    bones = [*_hand([11, 13, 15], left), *_hand([12, 14, 16], right), (11, 12), (11, 23), (12, 24)]
    bones += [(0, joint) for joint in (*range(1, 11), *range(33, left))]
    return Skeleton(MEDIAPIPE, joints, streams, bones, (11, 12))


def _kinect(name: str, joints: int) -> Skeleton:
    """In the order of Microsoft's SDKs, or from the head down with left and right in turn."""
    if name == KINECT_HEAD_FIRST:
        arms, trunk = ([1, 2, 4, 6, 8], [1, 3, 5, 7, 9]), [[1, 0], [1, 10, 11]]
        legs = [11, 12, 14, 16, 18], [11, 13, 15, 17, 19]
    else:
        top, legs = 2 if joints == 20 else 20, ([0, 12, 13, 14, 15], [0, 16, 17, 18, 19])
        arms, trunk = ([top, 4, 5, 6, 7], [top, 8, 9, 10, 11]), [[top, 1, 0], [2, 3]]
        trunk += [[20, 2], [7, 21], [6, 22], [11, 23], [10, 24]] * (joints == 25)
    bones = [bone for chain in (*arms, *trunk, *legs) for bone in pairwise(chain)]
    upper = [*range(12), *range(20, joints)]
    return Skeleton(name, joints, {"body": upper}, bones, (arms[0][1], arms[1][1]))


_JOINTS = {COCO: (133,), MEDIAPIPE: (543, 553, 75), KINECT: (20, 25), KINECT_HEAD_FIRST: (20,)}


def kinect_in(points: np.ndarray) -> str:
    """Others have as many joints, so its bones must be short, as they are in the right order."""
    apart = np.nanmedian(np.linalg.norm(points[:, None] - points[:, :, None], axis=3), 0)
    for name in (KINECT, KINECT_HEAD_FIRST):
        if len(apart) in _JOINTS[name]:
            longest = apart[tuple(np.transpose(_kinect(name, len(apart)).bones))].max()
            if longest < 0.4 * apart.max():
                return name
    return OTHER


def shared_joints(given: int, skeleton: Skeleton) -> Sequence[int]:
    """Where a skeleton's joints are in an array of another of MediaPipe's that holds them all."""
    if skeleton.name == MEDIAPIPE and given in _JOINTS[MEDIAPIPE] and given > skeleton.joints:
        return [*range(skeleton.joints - 42), *range(given - 42, given)]
    return range(given)


def find_skeleton(name: str, joints: int) -> Skeleton:
    """`auto` goes by the number of joints."""
    if name == "auto":
        name = next((known for known in (COCO, MEDIAPIPE) if joints in _JOINTS[known]), OTHER)
    if name == OTHER:
        return Skeleton(OTHER, joints, {"body": range(joints)})
    if joints not in _JOINTS[name]:
        raise UserError(
            f"params.yaml: data.skeleton is {name}, which has {_JOINTS[name][0]} joints, but the "
            f"clips have {joints}. Write {OTHER}, and name any streams in keypoints.streams."
        )
    if name in (KINECT, KINECT_HEAD_FIRST):
        return _kinect(name, joints)
    return _coco() if name == COCO else _mediapipe(joints)


def require_joint(joint: int, skeleton: Skeleton, key: str) -> int:
    if joint >= skeleton.joints:
        raise UserError(
            f"params.yaml: {key} has the joint {joint}, but the clips have {skeleton.joints} "
            f"joints. Number them from 0 to {skeleton.joints - 1}."
        )
    return joint


def _spanned(member: int | str) -> range:
    first, _, last = str(member).partition("-")
    return range(int(first), int(last or first) + 1)


def streams_of(skeleton: Skeleton, named: Mapping[str, Iterable[int | str]] | None) -> Streams:
    """By name, so that the order of the keys in `params.yaml` changes nothing, as DVC assumes."""
    return {
        name: [
            require_joint(joint, skeleton, f"keypoints.streams.{name}")
            for member in members
            for joint in _spanned(member)
        ]
        for name, members in sorted((named or skeleton.streams).items())
    }


def heads_of(streams: Streams, named: Mapping[str, Sequence[str]] | None) -> dict[str, list[str]]:
    """The streams that each head reads: one each, a hand with the face, and all for `fuse`."""
    if not named:
        has_face = {"face", "left", "right"} <= streams.keys()
        named = {
            name: [name, "face"] if has_face and name in ("left", "right") else [name]
            for name in streams
            if not (has_face and name == "face")
        } | ({"fuse": list(streams)} if len(streams) > 1 else {})
    read = {stream for members in named.values() for stream in members}
    if odd := [*sorted(read - streams.keys()), *sorted(streams.keys() - read)]:
        raise UserError(
            "params.yaml: network.output_heads must read every stream and no other, but "
            f"{odd[0]!r} is {'no stream' if odd[0] in read else 'unread'}. "
            f"The streams: {', '.join(streams)}."
        )
    return {name: list(members) for name, members in sorted(named.items())}
