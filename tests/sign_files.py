"""Small sets of clips, and the sign family's parts at a small size."""

import json
import pickle

import numpy as np
import torch

from vlrepro.config.params import parse_yaml, validate
from vlrepro.families.registry import find_family
from vlrepro.families.sign.continuous.settings import Params
from vlrepro.families.sign.data import prepare
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.sources import user_source
from vlrepro.project.presets import parse_change, render_preset

SENTENCES = ["A B", "B A", "A A", "C B A", "B C", "C", "A C C", "B B C"]


def params(*changes, preset="smoke"):
    text = render_preset(find_family("sign"), preset, [parse_change(change) for change in changes])
    return validate(Params, parse_yaml(text, ""), preset)


def clip_of(gloss, joints=4, frames=10, seed=0):
    """Each sign swings the joints in its own directions."""
    swing = np.sin(np.linspace(0, np.pi, frames))[:, None, None]
    ways = [np.random.default_rng(ord(name[0])).normal(size=(joints, 2)) for name in gloss.split()]
    moves = np.concatenate([30 * swing * way for way in ways])
    noise = np.random.default_rng(seed).normal(size=moves.shape)
    return np.float32(100 + 20 * np.arange(joints)[:, None] + moves + noise)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")


def write_split(folder, split, sentences=SENTENCES, joints=4, **fields):
    """Each of `fields` is a function of the gloss."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number, gloss in enumerate(sentences):
        name = f"{split}-{number}.npy"
        np.save(folder / name, clip_of(gloss, joints, seed=[number, *split.encode()]))
        rows.append({"keypoints": name, "gloss": gloss, **{k: f(gloss) for k, f in fields.items()}})
    write_rows(folder / f"{split}.jsonl", rows)
    return rows


def write_pickles(folder, stem="Phoenix-2014T", glosses=("regen", "morgen", "wind")):
    """As the original's: plain pickles that hold torch tensors."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed, split in enumerate(("train", "dev", "test")):
        records = {}
        for number, gloss in enumerate(["MORGEN REGEN", "WIND WIND", "REGEN"]):
            points, name = clip_of(gloss, 133, seed=[seed, number]), f"{split}/{number}"
            keypoints = torch.from_numpy(np.dstack([points, np.float32(points[..., 0] * 0 + 0.9)]))
            records[name] = {"name": name, "gloss": gloss, "text": f"{gloss.lower()} ."}
            records[name] |= {"num_frames": len(points), "keypoint": keypoints}
        (folder / f"{stem}.{split}").write_bytes(pickle.dumps(records))
    names = ["<si>", "<unk>", "<pad>", "</s>", *glosses]
    (folder / "gloss2ids.pkl").write_bytes(pickle.dumps({n: i for i, n in enumerate(names)}))
    return folder


def prepared(source, *changes, preset="smoke"):
    """The three splits, prepared beside `source`."""
    out = source.parent / f"prepared-{len(list(source.parent.iterdir()))}"
    data = params(*changes, preset=preset).data
    prepare(user_source(str(source), data.encoding), out, data, None)
    return [ClipSplit(out, name) for name in ("train", "valid", "test")]
