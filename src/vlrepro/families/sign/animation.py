"""Draws skeletons in motion, over a timeline of the glosses that the model reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.skeletons import COCO, MEDIAPIPE, joints_of
from vlrepro.io.files import atomic_write
from vlrepro.plotting.figures import description, font_of, wrap

PREDICTION_FRAME_RATE = 25
_MAX_FRAMES = 200
_COLUMNS = 4
_WIDTH, _SKELETON_HEIGHT, _CAPTION_HEIGHT, _MARGIN = 300, 230, 150, 14  # of a panel, in pixels
_SUPERSAMPLING = 2  # Pillow's lines have hard edges
_FEW_JOINTS = 5  # so few are drawn larger and, without bones, with a trail
_TRAIL_FRAMES = 8
_INK, _FAINT, _PALE, _CURRENT = "#1a1a1a", "#8a8a8a", "#dddddd", "#0072b2"
_HAND_COLOURS = {"left": "#d55e00", "right": "#0072b2"}


@dataclass(frozen=True)
class Scene:
    """A clip, and what a model reads in it."""

    clip: np.ndarray
    glosses: Sequence[str]
    frames: Sequence[int]  # at which the model marks each gloss
    text: str | None = None
    label: str | None = None  # the true glosses


def clips_name(split: ClipSplit) -> str:
    """Name a split's clips for a caption, which must say if they are generated."""
    return f"generated {split.name} clips" if split.about["generated"] else f"{split.name} clips"


def animate(
    scenes: Sequence[Scene], poses: Poses, note: str, frames_per_second: float, path: Path
) -> None:
    """Save a GIF with a panel for each scene, under a `note`."""
    painters = [SkeletonPainter(scene.clip, poses) for scene in scenes]
    columns = min(len(scenes), _COLUMNS)
    rows = math.ceil(len(scenes) / columns)
    heading = wrap(note, font_of(12), columns * _WIDTH - 2 * _MARGIN)
    top, height = 16 * len(heading) + _MARGIN, _SKELETON_HEIGHT + _CAPTION_HEIGHT
    blank = Image.new("RGB", (columns * _WIDTH, top + rows * height), "white")
    ImageDraw.Draw(blank).multiline_text((_MARGIN, 8), "\n".join(heading), _FAINT, font_of(12))

    longest = max(len(scene.clip) for scene in scenes)
    step = math.ceil(longest / _MAX_FRAMES)
    images = []
    for frame in range(0, longest, step):
        sheet = blank.copy()
        for number, (scene, painter) in enumerate(zip(scenes, painters, strict=True)):
            row, column = divmod(number, columns)
            sheet.paste(_panel(scene, painter, frame), (column * _WIDTH, top + row * height))
        images.append(sheet.quantize(palette=_palette(), dither=Image.Dither.NONE))
    with atomic_write(path) as file:
        images[0].save(
            file,
            "GIF",
            save_all=True,
            append_images=images[1:],
            duration=round(1000 * step / frames_per_second),
            loop=0,
            comment=description([note, *(scene.label or "" for scene in scenes)]).encode(),
        )


class SkeletonPainter:
    """Draws the frames of one clip, at a scale at which all of them fit."""

    def __init__(self, clip: np.ndarray, poses: Poses) -> None:
        skeleton = poses.skeleton
        self.clip, self.bones, self.joints = clip, skeleton.bones, joints_of(skeleton.streams)
        self.has_face = skeleton.name in (COCO, MEDIAPIPE)
        self.is_sparse = len(self.joints) <= _FEW_JOINTS
        self.colours = {
            joint: colour
            for side, colour in _HAND_COLOURS.items()
            for joint in skeleton.streams.get(side, [])[4:]  # from the elbow on
        }
        if self.is_sparse and not self.bones:  # the first two are taken for the hands
            self.colours.update(enumerate(_HAND_COLOURS.values()))

        points = clip[..., :2]
        if poses.has_depth and not self.has_face:
            points = points * (1, -1)  # a depth camera's y points upwards
        low, high = points[:, self.joints].min((0, 1)), points[:, self.joints].max((0, 1))
        room = np.array([_WIDTH, _SKELETON_HEIGHT])
        scale = ((room - 2 * _MARGIN) / np.maximum(high - low, 1e-6)).min()
        self.points = ((points - (low + high) / 2) * scale + room / 2) * _SUPERSAMPLING

    def paint(
        self, frame: int, still: Image.Image | None = None, is_numbered: bool = False
    ) -> Image.Image:
        """Draw one frame, over a video's `still` if one is given. A filled-in point is pale."""
        if still:
            zoom = 2 * _SUPERSAMPLING
            image = still.resize((still.width * zoom, still.height * zoom))
            points = self.clip[frame, :, :2] * image.height
        else:
            size = _WIDTH * _SUPERSAMPLING, _SKELETON_HEIGHT * _SUPERSAMPLING
            image, points = Image.new("RGB", size, "white"), self.points[frame]
        pen, shown = ImageDraw.Draw(image), set(self.joints)
        for parent, child in self.bones:
            is_in_face = self.has_face and parent == 0
            if not is_in_face and {parent, child} <= shown:
                colour = self.colours.get(child, _FAINT)
                pen.line(points[[parent, child]].ravel().tolist(), colour, 3)
        radius = 10 if self.is_sparse else 6
        for joint in self.joints:
            colour = self.colours.get(joint, _INK) if self.clip[frame, joint, -1] else _PALE
            if self.is_sparse and not self.bones and frame > 0:
                trail = self.points[max(frame - _TRAIL_FRAMES, 0) : frame + 1, joint]
                pen.line(trail.ravel().tolist(), colour, 2)
            pen.circle(points[joint].tolist(), 3 if self.has_face else radius, colour)
            if is_numbered:
                pen.text((points[joint] + (10, -10)).tolist(), str(joint), _CURRENT, font_of(20))
        return image.reduce(_SUPERSAMPLING)


def _panel(scene: Scene, painter: SkeletonPainter, frame: int) -> Image.Image:
    """Draw one frame of a scene over its timeline and its texts. After its end, it stands still."""
    last = len(scene.clip) - 1
    frame = min(frame, last)
    image = Image.new("RGB", (_WIDTH, _SKELETON_HEIGHT + _CAPTION_HEIGHT), "white")
    image.paste(painter.paint(frame))
    pen, line, span = ImageDraw.Draw(image), _SKELETON_HEIGHT + 34, _WIDTH - 2 * _MARGIN

    def x_of(at: int) -> float:
        return _MARGIN + span * at / max(last, 1)

    pen.line((_MARGIN, line, _MARGIN + span, line), _PALE, 3)
    pen.line((_MARGIN, line, x_of(frame), line), _FAINT, 3)
    nearest = min(scene.frames, key=lambda at: abs(at - frame), default=None)
    for gloss, at in zip(scene.glosses, scene.frames, strict=True):
        pen.circle((x_of(at), line), 4, _CURRENT if at == nearest else _FAINT)
        if at == nearest:
            pen.text((_WIDTH / 2, _SKELETON_HEIGHT + 4), gloss, _CURRENT, font_of(17), anchor="ma")

    texts = {"Read": " ".join(scene.glosses), "Label": scene.label, "Text": scene.text}
    top = line + 12
    for name, text in texts.items():
        if text is not None:
            lines = wrap(text, font_of(11), span - 40, 2)
            pen.text((_MARGIN, top), name, _FAINT, font_of(11))
            pen.multiline_text((_MARGIN + 40, top), "\n".join(lines), _INK, font_of(11))
            top += 32
    return image


@cache
def _palette() -> Image.Image:
    """Fade each ink to white. One palette for all frames keeps the file small and white clean."""
    inks = np.array([ImageColor.getrgb(ink) for ink in (_INK, *_HAND_COLOURS.values())])
    shades = np.linspace(inks, 255, 12).round().astype(np.uint8)
    palette = Image.new("P", (1, 1))
    palette.putpalette(shades.tobytes())
    return palette
