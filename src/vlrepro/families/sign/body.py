"""Poses a figure with COCO-WholeBody's 133 joints.

Points are complex numbers, in shoulder widths from between the shoulders, with y upwards.
"""

from dataclasses import dataclass

import numpy as np

# The columns of a posture. A hand has x, y, its direction, and the curl of each finger.
RIGHT, LEFT, MOUTH, BROWS, WIDTH = slice(0, 8), slice(8, 16), 16, 17, 18
_FINGER_ANGLES = np.array([0.95, 0.3, 0.0, -0.26, -0.55])[:, None]
_FINGER_BONES = np.outer([0.75, 1, 1.05, 0.98, 0.85], [0.17, 0.075, 0.05, 0.045])
_STILL = [0.5, -0.5, 0.36 - 1.45j, -0.36 - 1.45j]  # shoulders and hips
_LEGS = np.array([0.36 - 2.5j, 0.36 - 3.5j])
_FOOT = np.array([0.3 - 3.7j, 0.5 - 3.7j, 0.36 - 3.6j])


@dataclass(frozen=True)
class Build:
    """Each is about 1."""

    hand: float
    head: float
    arm: float


def _hand(posture: np.ndarray, side: int, size: float) -> np.ndarray:
    """(frames, 21). `side` is 1 for the left, which a camera sees on the right."""
    wrist, curls = side * posture[:, 0] + 1j * posture[:, 1], posture[:, 3:, None]
    angles = _FINGER_ANGLES + 0.25 * curls * np.arange(4) * np.sign(-_FINGER_ANGLES)
    # A finger that curls towards the camera looks shorter, and then points back.
    bones = size * _FINGER_BONES * np.cos(curls * np.array([0, 1.4, 2.7, 3.2]))
    turned = 1j * np.exp(1j * side * (posture[:, 2, None, None] + angles))
    fingers = (bones * turned).cumsum(2).reshape(len(wrist), 20)
    return wrist[:, None] + np.pad(fingers, ((0, 0), (1, 0)))


def _elbow(shoulder: float, wrist: np.ndarray, arm: float) -> np.ndarray:
    hanging = 1.25 * shoulder - 0.72j * arm
    return hanging + 0.25 * (wrist - (0.5 * shoulder - 0.9j))


def _arc(centre: complex, width: float, height: np.ndarray, turns: np.ndarray) -> np.ndarray:
    return centre - width * np.cos(np.pi * turns) + 1j * height[:, None] * np.sin(np.pi * turns)


def _face(mouth: np.ndarray, brows: np.ndarray) -> np.ndarray:
    """(frames, 68), from the tip of the nose: jaw, brows, nose, eyes, outer and inner lips."""
    one, raised = np.ones(len(mouth)), 0.04j * brows[:, None]
    nose = np.r_[0.033j * np.arange(3, -1, -1), np.linspace(-0.04, 0.04, 5) - 0.025j]
    parts = [
        _arc(0.08j, 0.21, -0.33 * one, np.linspace(0, 1, 17)),
        *(_arc(x + 0.14j, 0.06, 0.02 * one, np.linspace(0, 1, 5)) + raised for x in (-0.1, 0.1)),
        one[:, None] * nose,
        *(_arc(x + 0.09j, 0.035, 0.015 * one, np.arange(6) / 3) for x in (-0.09, 0.09)),
        _arc(-0.12j, 0.075, 0.02 + 0.045 * mouth, np.arange(12) / 6),
        _arc(-0.12j, 0.055, 0.045 * mouth, np.arange(8) / 4),
    ]
    return np.hstack(parts)


def pose(postures: np.ndarray, build: Build) -> np.ndarray:
    """(frames, 133) from (frames, WIDTH)."""
    points = np.zeros((len(postures), 133), dtype=complex)
    nose = 0.55j * build.head
    points[:, :5] = nose + build.head * np.r_[0, 0.09j + np.array([0.09, -0.09, 0.22, -0.22])]
    points[:, [5, 6, 11, 12]] = _STILL
    points[:, [13, 15]], points[:, [14, 16]] = _LEGS, -_LEGS.conj()
    points[:, 17:20], points[:, 20:23] = _FOOT, -_FOOT.conj()
    points[:, 23:91] = nose + build.head * _face(postures[:, MOUTH], postures[:, BROWS])
    for columns, side, elbow, first in ((LEFT, 1, 7, 91), (RIGHT, -1, 8, 112)):
        points[:, first : first + 21] = hand = _hand(postures[:, columns], side, build.hand)
        points[:, elbow] = _elbow(side / 2, hand[:, 0], build.arm)
        points[:, elbow + 2] = hand[:, 0]
    return points
