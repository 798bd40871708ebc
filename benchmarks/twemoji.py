"""Fine-tuning on Twemoji (Twitter, Inc. and other contributors; CC BY 4.0).

`write` makes a source of 300 training, 200 validation and 200 test pictures, all with different
names that the default model trained on. `score` asks models for a held-out split's names.
"""

import argparse
import hashlib
import shutil
from pathlib import Path

import numpy as np

import vlrepro
from vlrepro.data.images import decode
from vlrepro.data.prepared import PreparedSplit
from vlrepro.data.sources.openmoji import emoji_name
from vlrepro.engine.device import choose_device
from vlrepro.families.registry import find_family
from vlrepro.families.text_to_image.baselines import most_similar_captions
from vlrepro.families.text_to_image.evaluate import matches
from vlrepro.io.files import json_lines, write_text
from vlrepro.io.layout import PREPARED
from vlrepro.io.textfiles import read_json_lines
from vlrepro.metrics.distribution import kernel_distance
from vlrepro.plotting.figures import Tile, contact_sheet
from vlrepro.pretrained.features import Dinov2
from vlrepro.project.presets import changed_params

_SPLITS = {"train": slice(300), "valid": slice(300, 500), "test": slice(500, 700)}


def write(package: Path, project: Path, source: Path, whole: bool) -> None:
    known = set(PreparedSplit(project / PREPARED, "train").captions())
    files = sorted((package / "img/twitter/64").glob("*.png"))
    distinct = {file.read_bytes(): file for file in files}.values()
    named = {name: file for file in distinct if (name := emoji_name(file.stem)) in known}
    order = sorted(named, key=lambda name: hashlib.sha256(name.encode()).digest())
    for split, part in _SPLITS.items():
        names = order[part] + order[_SPLITS["test"].stop :] * (whole and split == "train")
        rows = [{"file_name": named[name].name, "caption": name} for name in names]
        write_text(source / split / "metadata.jsonl", json_lines(rows))
        for name in names:
            shutil.copy(named[name], source / split)


def _pairs(folder: Path) -> tuple[list[str], np.ndarray]:
    rows = [row for _, row in read_json_lines(folder / "metadata.jsonl")]
    pixels = np.stack([decode((folder / row["file_name"]).read_bytes()) for row in rows])
    return [row["caption"] for row in rows], pixels


def score(split: Path, models: list[Path], sheet: Path) -> None:
    settings = changed_params(find_family("text-to-image"), None, []).evaluate
    describe = Dinov2(settings.dinov2, "DINOv2", settings.dinov2_image_size, choose_device())
    names, pixels = _pairs(split)
    known, training = _pairs(split.parent / "train")
    drawn = {"copied": training[most_similar_captions(names, known)]}
    for model in models:
        rows = [{"prompt": name, "seed": seed} for seed, name in enumerate(names)]
        drawn[str(model)] = np.stack([row["image"] for row in vlrepro.load(model).predict(rows)])
    real = describe(pixels)
    print(f"other real pictures: KID {kernel_distance(real, describe(training)).value:.1f}")
    for who, pictures in drawn.items():
        kid = kernel_distance(real, features := describe(pictures))
        match = matches(features, real, np.arange(len(names))).mean()
        print(f"{who}: KID {kid.value:.1f} ± {kid.high - kid.value:.1f}, prompt match {match:.3f}")
    shown = {Path(who).name: each for who, each in list(drawn.items())[1:]} | {"real": pixels}
    cards = [Tile(names[n], [(who, each[n]) for who, each in shown.items()]) for n in range(24)]
    contact_sheet(cards, f"The first names of the {split.name} split.").save(sheet)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    writing, scoring = commands.add_parser("write"), commands.add_parser("score")
    writing.add_argument("package", type=Path, help="emoji-datasource-twitter 16.0.0, unpacked")
    writing.add_argument("project", type=Path, help="a default project, with its prepared data")
    writing.add_argument("source", type=Path, help="the folder to write")
    writing.add_argument("--whole", action="store_true", help="train on all that is not held out")
    scoring.add_argument("split", type=Path, help="the source's folder valid or test")
    scoring.add_argument("models", type=Path, nargs="+")
    scoring.add_argument("--sheet", type=Path, default=Path("twemoji.png"))
    writing.set_defaults(run=write)
    scoring.set_defaults(run=score)
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)
