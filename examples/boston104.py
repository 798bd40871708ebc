"""Converts RWTH-BOSTON-104's hand positions to the sign family's folder format.

python examples/boston104.py FOLDER_WITH_THE_CSV_FILES OUT
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

source, out = map(Path, sys.argv[1:])
out.mkdir(parents=True)
frames = pd.read_csv(source / "hands_condensed.csv").sort_values(["video", "frame"])
columns = [f"{joint}-{axis}" for joint in ("left", "right", "nose") for axis in "xy"]
for video, clip in frames.groupby("video"):
    np.save(out / f"{video}.npy", clip[columns].to_numpy().reshape(-1, 3, 2))
for split in ("train", "test"):
    videos = pd.read_csv(source / f"{split}_words.csv").groupby(["video", "speaker"])
    rows = (
        {"keypoints": f"{video}.npy", "gloss": " ".join(words["word"]), "signer": signer}
        for (video, signer), words in videos
    )
    (out / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
