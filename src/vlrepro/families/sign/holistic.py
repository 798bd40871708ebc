"""Runs MediaPipe Holistic on one video: `python holistic.py VIDEO OUT.npz`.

It runs in an environment of its own, and so imports nothing of vlrepro. For a video that cannot be
used, it prints why and writes nothing.
"""

import sys
from collections.abc import Iterator
from typing import Any
from unittest.mock import Mock

import numpy as np

MOST_SECONDS = 600
_PARTS = {"pose": 33, "face": 468, "left_hand": 21, "right_hand": 21}
_LEAST_GAP = 1 / 40  # in seconds; of a faster video, frames are left out
_LONGEST_SIDE, _STILL_SIDE = 960, 240
# Not playlists, which would have FFmpeg open whatever they name.
_FORMATS = "mov,mp4,matroska,webm,avi,mpeg,mpegts,asf,flv,ogg,gif"
_TOO_LONG = f"it is longer than {MOST_SECONDS // 60} minutes"


def _as_shown(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """Applies the frame's display matrix, whose angle counts from after any vertical flip."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        if np.linalg.det(np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2]) < 0:
            pixels = pixels[::-1]
        pixels = np.rot90(pixels, round(frame.rotation / 90))
    return np.ascontiguousarray(pixels)


def _frames(path: str) -> Iterator[tuple[float, np.ndarray]]:
    """Each with its time, upright and with square pixels, as a player shows it."""
    import av

    with av.open(path, options={"format_whitelist": _FORMATS}, metadata_errors="ignore") as video:
        if not video.streams.video:
            raise ValueError("it holds no pictures")
        if (video.duration or 0) > MOST_SECONDS * av.time_base:
            raise ValueError(_TOO_LONG)
        stream, start, last = video.streams.video[0], None, -np.inf
        for number, frame in enumerate(video.decode(stream)):
            time = number / float(stream.guessed_rate or 30) if frame.time is None else frame.time
            start = time if start is None else start
            if time - start > MOST_SECONDS:
                raise ValueError(_TOO_LONG)
            if time - last >= _LEAST_GAP:
                size = frame.width * float(stream.sample_aspect_ratio or 1), frame.height
                width, height = (round(n * min(_LONGEST_SIDE / max(size), 1)) for n in size)
                pixels = frame.to_ndarray(width=width, height=height, format="rgb24")
                yield time - start, _as_shown(pixels, frame)
                last = time


def _points(found: Any) -> np.ndarray:
    """(543, 4): x and y as shares of the picture, depth and visibility."""
    parts = []
    for name, count in _PARTS.items():
        marks = getattr(getattr(found, f"{name}_landmarks"), "landmark", [])
        rows = [(m.x, m.y, m.z, m.visibility if name == "pose" else 1) for m in marks]
        parts.append(rows or np.full((count, 4), np.nan))
    return np.concatenate(parts, dtype=np.float32)


def main(video: str, out: str) -> None:
    # MediaPipe imports these for other tasks, and OpenCV would need a display's libraries.
    for name in (
        "cv2",
        "matplotlib",
        "matplotlib.pyplot",
        "mediapipe.tasks",
        "mediapipe.tasks.python",
    ):
        sys.modules[name] = Mock()
    import av
    from mediapipe.python.solutions.holistic import Holistic

    times, points, stills, shown = [], [], list[np.ndarray](), []
    try:
        with Holistic() as holistic:
            for time, pixels in _frames(video):
                times.append(time)
                points.append(_points(holistic.process(pixels)))
                if time >= len(stills) / 5 and len(stills) < 50:
                    step = -(-max(pixels.shape) // _STILL_SIDE)
                    stills.append(pixels[::step, ::step].copy())
                    shown.append(len(points) - 1)
    except av.FFmpegError as error:
        return print(f"it is broken, or no video ({error.strerror})")
    except ValueError as error:
        return print(error)
    if not np.isfinite(points).any():
        return print("no person is seen in it" if points else "it holds no pictures")
    aspect = pixels.shape[1] / pixels.shape[0]
    return np.savez(out, times=times, points=points, aspect=aspect, stills=stills, shown=shown)


if __name__ == "__main__":
    main(*sys.argv[1:])
