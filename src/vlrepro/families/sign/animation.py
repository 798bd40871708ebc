"""Skeletons in motion, over a timeline of the glosses that the model reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.reader import Reading
from vlrepro.families.sign.skeletons import COCO, MEDIAPIPE
from vlrepro.io.files import atomic_write
from vlrepro.plotting.figures import description, font_of, wrap

_WIDTH, _STAGE, _BELOW, _MARGIN, _COLUMNS = 300, 230, 150, 14, 4
_SHARPNESS = 2  # drawn so much larger, then reduced: Pillow's lines have hard edges
_INK, _FAINT, _NOW = "#1a1a1a", "#8a8a8a", "#0072b2"
_HANDS = {"left": "#d55e00", "right": "#0072b2"}
FRAMES_PER_SECOND = 25  # of a prediction's
_MOST_FRAMES, _TRAIL = 200, 8


@dataclass(frozen=True)
class Scene:
    clip: np.ndarray
    reading: Reading
    label: str | None = None  # the true glosses


class Actor:
    def __init__(self, scene: Scene, poses: Poses) -> None:
        self.scene, points = scene, scene.clip[..., :2]
        self.has_face = poses.skeleton.name in (COCO, MEDIAPIPE)
        if poses.has_depth and not self.has_face:
            points = points * (1, -1)  # a depth camera's y points upwards
        streams, self.bones = poses.skeleton.streams, poses.skeleton.bones
        self.joints = sorted({joint for stream in streams.values() for joint in stream})
        self.colours = {j: colour for n, colour in _HANDS.items() for j in streams.get(n, [])[4:]}
        self.colours |= (
            {} if self.bones or len(self.joints) > 5 else dict(enumerate(_HANDS.values()))
        )
        low, high = (limit(points[:, self.joints], axis=(0, 1)) for limit in (np.min, np.max))
        room = np.array([_WIDTH, _STAGE])
        scale = ((room - 2 * _MARGIN) / np.maximum(high - low, 1e-6)).min()
        self.points = ((points - (low + high) / 2) * scale + room / 2) * _SHARPNESS

    def skeleton(
        self, frame: int, still: Image.Image | None = None, is_numbered: bool = False
    ) -> Image.Image:
        """A point that was filled in is drawn pale. A video's `still` goes behind it."""
        image = Image.new("RGB", (_WIDTH * _SHARPNESS, _STAGE * _SHARPNESS), "white")
        points = self.points[frame]
        if still:
            image = still.resize((still.width * 2 * _SHARPNESS, still.height * 2 * _SHARPNESS))
            points = self.scene.clip[frame, :, :2] * image.height
        pen = ImageDraw.Draw(image)
        shown, radius = set(self.joints), 3 if self.has_face else 10 if len(self.joints) < 6 else 6
        for parent, child in self.bones:
            if (parent or not self.has_face) and {
                parent,
                child,
            } <= shown:  # a face's start at joint 0
                colour = self.colours.get(child, _FAINT)
                pen.line(points[[parent, child]].ravel().tolist(), colour, 3)
        for joint in self.joints:
            colour = (
                self.colours.get(joint, _INK) if self.scene.clip[frame, joint, -1] else "#dddddd"
            )
            if not self.bones and frame and len(self.joints) < 6:
                trail = self.points[max(frame - _TRAIL, 0) : frame + 1, joint]
                pen.line(trail.ravel().tolist(), colour, 2)
            pen.circle(points[joint].tolist(), radius, colour)
            if is_numbered:
                pen.text((points[joint] + (10, -10)).tolist(), str(joint), _NOW, font_of(20))
        return image.reduce(_SHARPNESS)

    def panel(self, frame: int) -> Image.Image:
        reading, count = self.scene.reading, len(self.points)
        frame, span = min(frame, count - 1), _WIDTH - 2 * _MARGIN
        image = Image.new("RGB", (_WIDTH, _STAGE + _BELOW), "white")
        image.paste(self.skeleton(frame))
        pen, line = ImageDraw.Draw(image), _STAGE + 34

        def x_of(at: int) -> float:
            return _MARGIN + span * at / max(count - 1, 1)

        pen.line((_MARGIN, line, _MARGIN + span, line), "#dddddd", 3)
        pen.line((_MARGIN, line, x_of(frame), line), _FAINT, 3)
        now = min(reading.frames, key=lambda at: abs(at - frame), default=None)
        for gloss, at in zip(reading.glosses, reading.frames, strict=True):
            pen.circle((x_of(at), line), 4, _NOW if at == now else _FAINT)
            if at == now:
                pen.text((_WIDTH / 2, _STAGE + 4), gloss, _NOW, font_of(17), anchor="ma")
        notes = {"Read": " ".join(reading.glosses), "Label": self.scene.label, "Text": reading.text}
        top = line + 12
        for name, text in notes.items():
            if text is not None:
                lines = wrap(text, font_of(11), span - 40, 2)
                pen.text((_MARGIN, top), name, _FAINT, font_of(11))
                pen.multiline_text((_MARGIN + 40, top), "\n".join(lines), _INK, font_of(11))
                top += 32
        return image


@cache
def _palette() -> Image.Image:
    """Each ink, fading to white. One for all frames keeps the file small and the white clean."""
    inks = np.array([ImageColor.getrgb(ink) for ink in (_INK, *_HANDS.values())])
    shades = np.linspace(inks, 255, 12).round().astype(np.uint8)
    palette = Image.new("P", (1, 1))
    palette.putpalette(shades.tobytes())
    return palette


def animate(
    scenes: Sequence[Scene], poses: Poses, note: str, frames_per_second: float, path: Path
) -> None:
    actors, count = [Actor(scene, poses) for scene in scenes], max(len(s.clip) for s in scenes)
    columns, step = min(len(actors), _COLUMNS), -(-count // _MOST_FRAMES)
    heading = wrap(note, font_of(12), columns * _WIDTH - 2 * _MARGIN)
    top, height = 16 * len(heading) + _MARGIN, _STAGE + _BELOW
    blank = Image.new("RGB", (columns * _WIDTH, top + -(-len(actors) // columns) * height), "white")
    ImageDraw.Draw(blank).multiline_text((_MARGIN, 8), "\n".join(heading), _FAINT, font_of(12))
    pictures = []
    for frame in range(0, count, step):
        sheet = blank.copy()
        for n, actor in enumerate(actors):
            sheet.paste(actor.panel(frame), (n % columns * _WIDTH, top + n // columns * height))
        pictures.append(sheet.quantize(palette=_palette(), dither=Image.Dither.NONE))
    options: dict[str, Any] = {"duration": round(1000 * step / frames_per_second), "loop": 0}
    options["comment"] = description([note, *(scene.label or "" for scene in scenes)]).encode()
    with atomic_write(path) as file:
        pictures[0].save(file, "GIF", save_all=True, append_images=pictures[1:], **options)
