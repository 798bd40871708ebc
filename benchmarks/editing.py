"""Scores inpainting on held-out pictures with blank middles, and draws a sheet of edits.

Run it in a trained project. The middle is half of each side, so a quarter of the picture.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import vlrepro
from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.randomness import permutation
from vlrepro.io.layout import MODELS, PREPARED
from vlrepro.plotting.figures import Tile, contact_sheet


def _report(name: str, filled: np.ndarray, real: np.ndarray, mask: np.ndarray) -> np.ndarray:
    errors = ((filled[:, mask] / 255 - real[:, mask] / 255) ** 2).mean((1, 2))
    each = -10 * np.log10(errors.clip(min=1e-5))  # an exact copy counts as 50 dB
    pooled = -10 * np.log10(errors.mean())
    print(f"{name}: mean {each.mean():.1f}, median {np.median(each):.1f}, pooled {pooled:.1f}")
    return each


def main(split: str, count: int, seed: int, sheet: Path) -> None:
    model, held_out = vlrepro.load(MODELS), PreparedSplit(PREPARED, split)
    train = PreparedSplit(PREPARED, "train")
    known, chosen = (
        train.pixels.take(np.arange(len(train))),
        permutation(len(held_out), "editing", seed)[:count],
    )
    real, captions = (
        held_out.pixels.take(chosen),
        [held_out.caption(held_out.first_caption[n]) for n in chosen],
    )
    side = real.shape[1]
    mask = np.pad(np.ones((side // 2, side // 2), bool), side // 4)
    blanked = np.where(mask[..., None], np.uint8(128), real)

    def inpainted(prompts: list[str]) -> np.ndarray:
        rows = [
            {
                "prompt": prompt,
                "seed": seed + n,
                "init_image": Image.fromarray(blanked[n]),
                "mask": Image.fromarray(mask),
            }
            for n, prompt in enumerate(prompts)
        ]
        return np.stack([row["image"] for row in model.predict(rows)])

    borders = known[:, ~mask].astype(np.float32)
    nearest = known[[((borders - picture[~mask]) ** 2).sum((1, 2)).argmin() for picture in blanked]]
    plain = [model.generate(text, seed=seed + n)[0] for n, text in enumerate(captions)]
    fills = {
        "inpainted": inpainted(captions),
        "nearest": nearest,
        "without the caption": inpainted([""] * len(real)),
        "drawn from the caption alone": np.stack(plain),
    }
    scores = {name: _report(name, fill, real, mask) for name, fill in fills.items()}
    gain = scores["inpainted"] - scores["nearest"]
    margin = 1.96 * gain.std() / len(gain) ** 0.5
    print(f"Mean gain {gain.mean():.1f} ± {margin:.1f} dB, and better in {(gain > 0).sum()}.")
    shown = {
        name: np.where(mask[..., None], fills[name], real) for name in ("inpainted", "nearest")
    }
    shown = {"given": blanked, **shown, "real": real}
    cards = [
        Tile(captions[n], [(name, each[n]) for name, each in shown.items()]) for n in range(12)
    ]
    contact_sheet(cards, f"The first of the {split} pictures, picked by seed {seed}.").save(sheet)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="valid")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sheet", type=Path, default=Path("inpainting.png"))
    main(**vars(parser.parse_args()))
