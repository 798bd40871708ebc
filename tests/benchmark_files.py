"""A small invented set in each benchmark's format. Each true caption names its picture's colour."""

import json

import numpy as np
from PIL import Image

from support import flat

COLOURS = {"red": (220, 30, 30), "blue": (30, 30, 220)}
RED, BLUE = "A red square.", "A blue square."
SUGARCREPE = ("add_att", "add_obj", "replace_att", "replace_obj", "replace_rel")
SUGARCREPE += ("swap_att", "swap_obj")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return path


def speckled(colour, seed):
    """No two seeds look alike."""
    noise = np.random.default_rng(seed).integers(-25, 25, (4, 4, 3))
    return (flat(COLOURS[colour], 32) + noise.repeat(8, 0).repeat(8, 1)).astype(np.uint8)


def pictures(folder, seed=1000):
    """`both.png` is red on the left and blue on the right."""
    folder.mkdir(parents=True, exist_ok=True)
    red, blue = speckled("red", seed), speckled("blue", seed)
    for name, pixels in {"red": red, "blue": blue, "both": np.hstack([red, blue])}.items():
        Image.fromarray(pixels).save(folder / f"{name}.png")


def sugarcrepe(folder):
    pictures(folder / "val2017")
    for part in SUGARCREPE:
        items = {
            "0": {"filename": "red.png", "caption": " A red  square.\n", "negative_caption": BLUE},
            "2": {"filename": "blue.png", "caption": BLUE, "negative_caption": RED},
        }
        write(folder / "data" / f"{part}.json", items)
        write(folder / "data_unrefined" / f"{part}.json", "never read")
    return folder


def aro(folder):
    pictures(folder / "images")
    box = {"image_path": "both.png", "bbox_y": 0, "bbox_w": 32, "bbox_h": 32}
    items = [
        {**box, "bbox_x": 0, "true_caption": RED, "false_caption": BLUE},
        {**box, "bbox_x": 32, "true_caption": BLUE, "false_caption": RED},
    ]
    write(folder / "visual_genome_relation.json", [{**i, "relation_name": "on"} for i in items])
    pairs = [{**item, "attributes": ["red", "blue"]} for item in items]
    write(folder / "visual_genome_attribution.json", pairs * 13)
    return folder


def vl_checklist(folder):
    pictures(folder / "vg" / "VG_100K")
    items = [
        ["VG_100K/red.png", {"POS": [RED, "unused", "unused"], "NEG": [BLUE, "unused", "unused"]}],
        ["VG_100K/blue.png", {"POS": [BLUE], "NEG": [RED]}],
    ]
    parts = {"Attribute/color/vg": items, "Object/Size/large/vg": items}
    parts |= {"Relation/action/vg": items, "Relation/action/hake": []}
    for part, own in parts.items():
        write(folder / f"data/{part}.json", own)
        write(folder / f"corpus/v1/{part}.yaml", f"ANNO_PATH: data/{part}.json\nIMG_ROOT: vg\n")
    return folder


def colorswap(folder):
    pictures(folder / "images")
    item = {"id": 0, "image_1": "images/red.png", "image_2": "images/blue.png"}
    write(folder / "test.json", [{**item, "caption_1": RED, "caption_2": BLUE}])
    write(folder / "train.json", "never read")
    return folder


def fg_ovd(folder):
    pictures(folder / "coco" / "val2017")
    notes = [
        {"bbox": [0.5, 0, 30.2, 32], "category_id": 3, "neg_category_ids": [4]},
        {"bbox": [32, 0, 40, 32], "category_id": 4, "neg_category_ids": [3, 5]},
    ]
    names = {3: RED, 4: BLUE, 5: "A green square."}
    document = {
        "images": [{"id": 7, "file_name": "val2017/both.png", "neg_category_ids": [5]}],
        "annotations": [{"id": n, "image_id": 7, **note} for n, note in enumerate(notes)],
        "categories": [{"id": number, "name": name} for number, name in names.items()],
    }
    for name in ("1_attributes", "2_attributes", "3_attributes", "shuffle_negatives", "color"):
        write(folder / "benchmarks" / f"{name}.json", document)
        write(folder / "validation_sets" / f"{name}.json", "never read")
    return folder


def validation(folder):
    """NegCLIP's file."""
    pictures(folder / "val2014", seed=2000)
    rows = [
        "\ttitle\tfilepath\tneg_caption\tneg_image",
        f"0\t{RED}\t/home/them/coco/val2014/red.png\t['{BLUE}']\t[1]",
        f"1\t{BLUE}\t/home/them/coco/val2014/blue.png\t['{RED}', 'A green square.']\t[0]",
    ]
    return write(folder / "valid_neg_clip.tsv", "\n".join(rows))


def own(folder):
    pictures(folder)
    rows = [
        {"image": "red.png", "caption": RED, "negatives": BLUE},
        {"image": "blue.png", "caption": BLUE, "negatives": [RED, "A green square."]},
    ]
    return write(folder / "mine.jsonl", "\n".join(map(json.dumps, rows)))


WRITERS = {
    writer.__name__: writer
    for writer in (sugarcrepe, aro, vl_checklist, colorswap, fg_ovd, validation, own)
}
