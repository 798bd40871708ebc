"""The known skeletons: which joints form each stream, the bones, and the shoulders."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vlrepro.errors import UserError

COCO, MEDIAPIPE, OTHER = "coco-wholebody", "mediapipe-holistic", "other"
KINECT, KINECT_HEAD_FIRST = "kinect", "kinect-head-first"
_JOINT_COUNTS = {
    COCO: (133,),
    MEDIAPIPE: (543, 553, 75),
    KINECT: (20, 25),
    KINECT_HEAD_FIRST: (20,),
}
Streams = Mapping[str, Sequence[int]]  # the joints of each part of the body, by its name


@dataclass(frozen=True)
class Skeleton:
    name: str
    joints: int
    streams: Streams
    bones: Sequence[tuple[int, int]] = ()  # parent and child; a joint's own bone comes first
    shoulders: tuple[int, int] | None = None


def find_skeleton(name: str, joints: int) -> Skeleton:
    """Return the skeleton that `data.skeleton` names. `auto` goes by the number of joints."""
    if name == "auto":
        matching = (known for known in (COCO, MEDIAPIPE) if joints in _JOINT_COUNTS[known])
        name = next(matching, OTHER)
    if name == OTHER:
        return Skeleton(OTHER, joints, {"body": range(joints)})
    if joints not in _JOINT_COUNTS[name]:
        raise UserError(
            f"params.yaml: data.skeleton is {name}, which has {_JOINT_COUNTS[name][0]} joints, but "
            f"the clips have {joints}. Write {OTHER}, and name any streams in keypoints.streams."
        )
    builders: dict[str, Callable[[], Skeleton]] = {
        COCO: _coco,
        MEDIAPIPE: lambda: _mediapipe(joints),
        KINECT: lambda: _kinect(name, joints),
        KINECT_HEAD_FIRST: lambda: _kinect(name, joints),
    }
    return builders[name]()


def _coco() -> Skeleton:
    face = [23, 26, 29, 33, 36, 39, 41, 43, 46, 48, 53, 56, 59, 62, 65, 68]
    face += [*range(71, 78), 79, 80, 81]
    left = [0, 1, 3, 5, 7, 9, *range(91, 112)]
    right = [0, 2, 4, 6, 8, 10, *range(112, 133)]
    bones = [*_arm_bones([5, 7, 9], 91), *_arm_bones([6, 8, 10], 112), (5, 6), (5, 11), (6, 12)]
    bones += [(0, joint) for joint in (1, 2, 3, 4, *range(23, 91))]
    return Skeleton(COCO, 133, _four_streams(left, right, face), bones, (5, 6))


def _mediapipe(joints: int) -> Skeleton:
    """Describe the pose's 33 points, then any face mesh, the left hand and the right hand."""
    mesh = [234, 58, 149, 378, 288, 454, 63, 66, 296, 293, 1, 2, 33, 133, 362, 263]
    mesh += [61, 39, 37, 0, 267, 269, 291, 314, 17, 84]
    face = [33 + point for point in mesh] if joints > 75 else list(range(11))
    left_wrist, right_wrist = joints - 42, joints - 21
    left = [0, 2, 7, 11, 13, 15, *range(left_wrist, right_wrist)]
    right = [0, 5, 8, 12, 14, 16, *range(right_wrist, joints)]
    bones = _arm_bones([11, 13, 15], left_wrist) + _arm_bones([12, 14, 16], right_wrist)
    bones += [(11, 12), (11, 23), (12, 24)]
    bones += [(0, joint) for joint in (*range(1, 11), *range(33, left_wrist))]
    return Skeleton(MEDIAPIPE, joints, _four_streams(left, right, face), bones, (11, 12))


def _arm_bones(arm: Sequence[int], wrist: int) -> list[tuple[int, int]]:
    """List the bones of an arm and its hand, whose joints are the wrist, then four per finger."""
    fingers = ([wrist, *range(wrist + 1 + 4 * n, wrist + 5 + 4 * n)] for n in range(5))
    return [bone for chain in ([*arm, wrist], *fingers) for bone in pairwise(chain)]


def _four_streams(left: Sequence[int], right: Sequence[int], face: Sequence[int]) -> Streams:
    body = list(dict.fromkeys([*left, *right, *face]))
    return {"left": left, "right": right, "face": face, "body": body}


def _kinect(name: str, joints: int) -> Skeleton:
    """Describe the order of Microsoft's SDKs, or that from the head down, left before right."""
    if name == KINECT_HEAD_FIRST:
        arms = [1, 2, 4, 6, 8], [1, 3, 5, 7, 9]
        trunk = [[1, 0], [1, 10, 11]]
        legs = [11, 12, 14, 16, 18], [11, 13, 15, 17, 19]
    else:
        top = 2 if joints == 20 else 20
        arms = [top, 4, 5, 6, 7], [top, 8, 9, 10, 11]
        trunk = [[top, 1, 0], [2, 3]]
        legs = [0, 12, 13, 14, 15], [0, 16, 17, 18, 19]
        if joints == 25:
            trunk += [[20, 2], [7, 21], [6, 22], [11, 23], [10, 24]]
    bones = [bone for chain in (*arms, *trunk, *legs) for bone in pairwise(chain)]
    upper_body = [*range(12), *range(20, joints)]
    return Skeleton(name, joints, {"body": upper_body}, bones, (arms[0][1], arms[1][1]))


def kinect_order(points: np.ndarray) -> str:
    """Name the Kinect skeleton of `points`, (frames, joints, 3), or return `OTHER`.

    Other skeletons have as many joints, but only in the right order are all bones short.
    """
    distances = np.nanmedian(np.linalg.norm(points[:, None] - points[:, :, None], axis=3), 0)
    joints = len(distances)
    for name in (KINECT, KINECT_HEAD_FIRST):
        if joints in _JOINT_COUNTS[name]:
            parents, children = np.transpose(_kinect(name, joints).bones)
            if distances[parents, children].max() < 0.4 * distances.max():
                return name
    return OTHER


def shared_joints(given: int, skeleton: Skeleton) -> Sequence[int]:
    """Select the skeleton's joints from an array of `given` joints.

    Only a larger layout of MediaPipe's holds a smaller one. Any other array keeps all its joints.
    """
    is_mediapipe = skeleton.name == MEDIAPIPE and given in _JOINT_COUNTS[MEDIAPIPE]
    if is_mediapipe and given > skeleton.joints:
        return [*range(skeleton.joints - 42), *range(given - 42, given)]
    return range(given)


def streams_of(skeleton: Skeleton, named: Mapping[str, Iterable[int | str]] | None) -> Streams:
    """Expand `keypoints.streams` into lists of joints, or take the skeleton's own streams.

    They are sorted by name, since DVC assumes that the order of params changes nothing.
    """
    return {
        name: [
            require_joint(joint, skeleton, f"keypoints.streams.{name}")
            for member in members
            for joint in _spanned(member)
        ]
        for name, members in sorted((named or skeleton.streams).items())
    }


def joints_of(streams: Streams) -> list[int]:
    """List the joints that are in any stream, in order."""
    return sorted({joint for stream in streams.values() for joint in stream})


def _spanned(member: int | str) -> range:
    first, _, last = str(member).partition("-")
    return range(int(first), int(last or first) + 1)


def require_joint(joint: int, skeleton: Skeleton, key: str) -> int:
    """Return a joint that the param `key` names, if the skeleton has it."""
    if joint >= skeleton.joints:
        raise UserError(
            f"params.yaml: {key} has the joint {joint}, but the clips have {skeleton.joints} "
            f"joints. Number them from 0 to {skeleton.joints - 1}."
        )
    return joint
