"""Finds images that are copies of others, also after resizing or compressing.

A k-d tree on the thumbnails' lowest frequencies proposes a few neighbours for each image, and the
thumbnails themselves decide. docs/splits.md has the measured rates.
"""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.spatial import KDTree

from vlrepro.data.images import decode
from vlrepro.data.splits import components
from vlrepro.io.parallel import worker_count
from vlrepro.io.progress import Progress

SIDE = 32
_SKETCH = np.dtype(
    [("thumbnail", np.uint8, SIDE * SIDE * 3), ("size", np.int32, 2), ("is_lossless", bool)]
)
_DECODED_SIDE = 8 * SIDE  # a JPEG that is decoded any smaller shifts by a visible part of a cell
_SMALL, _TINY = 128, 48  # shorter sides, below which thumbnails are halved once, and twice
_LOSSLESS = b"\x89PNG", b"BM", b"II*\0", b"MM\0*"  # how such files start
_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
_NEIGHBOURS, _BLOCK = 8, 256

# Differences are root mean squares, in levels of 255.
_RADIUS = 8  # between the lowest frequencies of copies
_NOISE = 3, 4, 6  # what compressing and resizing add to a thumbnail, by how often it is halved
_ROUNDING = 0.5  # what saving again adds, at the same size and in a lossless format
_OF_TEXTURE, _MOST_OF_CONTRAST = 0.75, 0.3
_PEAK, _COLOUR_PEAK = 5, 3  # how many times the allowed difference one cell may have


def thumbnail(image: Image.Image) -> np.ndarray:
    """Shrink an image, uncropped, to (SIDE × SIDE × 3,) uint8."""
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)).ravel()


def sketch(image: Image.Image, content: bytes) -> np.ndarray:
    """Return the record by which `near_copies` compares an image, whose file is `content`."""
    return np.array((thumbnail(image), image.size, content.startswith(_LOSSLESS)), _SKETCH)


def sketch_file(content: bytes, background: tuple[int, ...]) -> np.ndarray:
    return sketch(decode(content, background, enough=_DECODED_SIDE), content)


def near_copies(sketches: Iterable[np.ndarray], count: int, scratch: Path) -> np.ndarray:
    """Return pairs of rows, (P, 2), that connect each image with all its copies, in any order.

    The `count` sketches wait in a temporary file in `scratch`, since a million take 3 GB.
    """
    if not count:
        return np.zeros((0, 2), np.int64)
    sketches, points = iter(sketches), []
    with TemporaryFile(dir=scratch) as file, Progress("Looking for copies", count) as progress:
        while len(block := np.array([*islice(sketches, _BLOCK)], _SKETCH)):
            file.write(block.tobytes())
            points.append(_frequencies(block["thumbnail"]))
            progress.update(file.tell() // _SKETCH.itemsize)
        file.flush()
        return _connect(np.memmap(file, _SKETCH, "r"), np.concatenate(points))


def has_lookalike(thumbnails: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Say which thumbnails have a copy among the others, (N,) bool. Any may be of a small image."""
    found = np.zeros(len(thumbnails), bool)
    if len(thumbnails) and len(among):
        points = (np.concatenate([*map(_frequencies, _blocks(t))]) for t in (thumbnails, among))
        for ours, theirs in map(np.transpose, _blocks(_neighbours(*points))):
            found[ours[_agree(thumbnails[ours], among[theirs], 1, _NOISE[1])]] = True
    return found


def _connect(sketches: np.ndarray, points: np.ndarray) -> np.ndarray:
    def confirmed(pairs: np.ndarray) -> np.ndarray:
        pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
        found = (block[_are_copies(*sketches[block.T])] for block in _blocks(pairs))
        return np.concatenate([pairs[:0], *found])

    # This sorts the rows, so that their order decides nothing, and spares the tree equal points.
    _, rows, inverse = np.unique(points, axis=0, return_index=True, return_inverse=True)
    pairs = confirmed(np.column_stack([rows[inverse], np.arange(len(points))]))
    while len(new := confirmed(rows[_neighbours(points[rows], points[rows])])):
        pairs = np.concatenate([pairs, new])
        # Many close copies hide further ones from each other, so one of each family looks again.
        families = np.array(components(len(points), pairs))[rows]
        _, first, sizes = np.unique(families, return_index=True, return_counts=True)
        rows = rows[np.sort(first[sizes > 1])]
    return pairs


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]


def _neighbours(points: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Pair the rows of `points` with the few rows of `among` that are closest, (P, 2)."""
    _, found = KDTree(among).query(
        points, _NEIGHBOURS, distance_upper_bound=_RADIUS, workers=worker_count()
    )
    rows, ranks = np.nonzero(found < len(among))
    return np.column_stack([rows, found[rows, ranks]])


def _are_copies(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Compare pairs of sketches as finely as the smaller image of each allows."""
    is_resized = (ours["size"] != theirs["size"]).any(1)
    side = np.minimum(ours["size"], theirs["size"]).min(1)
    halvings = (side < _SMALL).astype(int) + (is_resized & (side < _TINY))
    is_intact = ours["is_lossless"] & theirs["is_lossless"] & ~is_resized
    noise = np.where(is_intact, _ROUNDING, np.take(_NOISE, halvings))
    found = np.zeros(len(ours), bool)
    for times in np.unique(halvings):
        rows = halvings == times
        found[rows] = _agree(ours["thumbnail"][rows], theirs["thumbnail"][rows], times, noise[rows])
    return found


def _agree(
    ours: np.ndarray, theirs: np.ndarray, halvings: int, noise: np.ndarray | float
) -> np.ndarray:
    """Whether pairs of thumbnails differ by no more than resizing and compressing explain."""
    ours, theirs = (_halved(_planes(thumbnails), halvings) for thumbnails in (ours, theirs))
    mean, difference = (ours + theirs) / 2, ours - theirs
    # A photograph has texture all over, which resampling changes. A drawing's ground has none.
    texture = np.quantile(np.hypot(*np.gradient(mean[:, 0], axis=(1, 2))), 0.25, axis=(1, 2))
    # Without this cap, all faint drawings would be copies of each other.
    most = _MOST_OF_CONTRAST * mean.std((2, 3)).max(1)
    allowed = np.minimum(noise + _OF_TEXTURE * texture, most)
    brightness, colour = difference[:, 0], _halved(difference[:, 1:], 2)  # codecs blur colour
    # Noise is spread out, whereas another skin tone is a large difference in a few cells.
    return (
        (brightness.std((1, 2)) <= allowed)
        & (abs(brightness).max((1, 2)) <= _PEAK * allowed)
        & (abs(colour).max((1, 2, 3)) <= _COLOUR_PEAK * allowed)
    )


def _frequencies(thumbnails: np.ndarray) -> np.ndarray:
    """Return (N, 18): the lowest 4 × 4 cosine coefficients of brightness, and the mean colour."""
    waves = dctn(_halved(_planes(thumbnails), 1), axes=(2, 3), norm="ortho") / (SIDE // 2)
    return np.hstack([waves[:, 0, :4, :4].reshape(-1, 16), waves[:, 1:, 0, 0]])


def _planes(thumbnails: np.ndarray) -> np.ndarray:
    """Return (N, 3, SIDE, SIDE): brightness, and two planes of colour."""
    pixels = thumbnails.reshape(-1, SIDE * SIDE, 3).astype(np.float32)
    return (_YCBCR @ pixels.swapaxes(1, 2)).reshape(-1, 3, SIDE, SIDE)


def _halved(planes: np.ndarray, times: int) -> np.ndarray:
    for _ in range(times):
        rows = planes[..., ::2, :] + planes[..., 1::2, :]
        planes = (rows[..., ::2] + rows[..., 1::2]) / 4
    return planes
