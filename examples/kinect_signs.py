"""Lays out 2,700 Kinect clips of Indian Sign Language for the `isolated` preset.

python examples/kinect_signs.py frames.parquet OUT

The table has a row for each frame: clip, gloss, signer, then x0, y0, z0 and so on.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

SPLITS = {7: "valid", 8: "test", 9: "test"}


def convert(table: Path, out: Path) -> None:
    for (clip, gloss, signer), frames in pd.read_parquet(table).groupby(
        ["clip", "gloss", "signer"]
    ):
        folder = out / SPLITS.get(signer, "train") / gloss / str(signer)
        folder.mkdir(parents=True, exist_ok=True)
        points = frames.filter(regex=r"^[xyz]\d+$").to_numpy(np.float32)
        np.save(folder / f"{clip}.npy", points.reshape(len(frames), -1, 3))


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:3]))
