"""A small invented set in VCR's layout."""

import json

import numpy as np
from PIL import Image

BOXES = [[2.0, 3.5, 20.0, 47.0, 0.99], [30.0, 4.0, 50.0, 46.0, 0.97], [18.0, 20.0, 24.0, 28.0, 0.8]]


def record(split="train", number=0, **changes):
    return {
        "annot_id": f"{split}-{number}",
        "img_fn": f"a.film/{split}.v1@{number // 2}.jpg",
        "metadata_fn": f"a.film/{split}.v1@{number // 2}.json",
        "objects": ["person", "person", "cellphone"],
        "question": ["Why", "is", [0], "holding", [2], "?"],
        "answer_choices": [
            [[0], "is", "calling", "home", "."],
            [[0, 1], "sell", "it", "."],
            ["It", "broke", "."],
            ["To", "wash", "it", "."],
        ],
        "answer_label": number % 4,
        "answer_orig": "0 is calling home.",
        "answer_match_iter": [0, 1, 2, 3],
        "rationale_choices": [
            ["It", "rains", "."],
            [[2], "is", "at", "an", "ear", "."],
            [[1], "left", "."],
            ["It", "is", "late", "."],
        ],
        "rationale_label": (number + 1) % 4,
        **changes,
    }


def write_table(path, records):
    path.write_text("".join(json.dumps(own) + "\n" for own in records))


def vcr(folder, counts=(("train", 6), ("val", 4), ("test", 3))):
    """Two questions share an image, and the test split has no labels."""
    (images := folder / "vcr1images").joinpath("a.film").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for split, count in counts:
        records = [record(split, number) for number in range(count)]
        for own in records:
            pixels = rng.integers(0, 256, (6, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).resize((64, 48)).save(images / own["img_fn"])
            metadata = {"width": 64, "height": 48, "boxes": BOXES, "segms": [[], [], []]}
            (images / own["metadata_fn"]).write_text(json.dumps(metadata))
            if split == "test":
                del own["answer_label"], own["rationale_label"]
        write_table(folder / f"{split}.jsonl", records)
    return folder


def colour_questions(folder):
    """A plain table beside its pictures, with two or three choices and no rationales."""
    (folder / "pictures").mkdir(parents=True)
    lines, colours = ["image,question,choices,answer,split"], ["red", "green", "blue"]
    for number in range(60):
        noise = np.random.default_rng(number).integers(0, 40, (32, 32, 3), dtype=np.uint8)
        noise[..., number % 3] += 200
        Image.fromarray(noise).save(folder / (name := f"pictures/{number}.png"))
        right, wrong = colours[number % 3], colours[(number + 1) % 3]
        choices = "|".join(colours if number % 2 else sorted([right, wrong]))
        split = "train" if number < 42 else "val" if number < 48 else "test"
        lines.append(f"{name},Which colour?,{choices},{right},{split}")
    (folder / "table.csv").write_text("\n".join(lines))
    return folder / "table.csv"
