"""Small invented sets in the formats of MNIST, CIFAR-10 and CelebA."""

import gzip
import pickle

import numpy as np
from PIL import Image

from support import flat


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def bars(count, seed):
    """12 px images: class 0 has a bar across, and class 1 a bar down."""
    rng = np.random.default_rng(seed)
    images, labels = rng.integers(0, 12, (count, 12, 12), dtype=np.uint8), np.arange(count) % 2
    for image, label, at in zip(images, labels, rng.integers(0, 4, count) * 3, strict=True):
        (image.T if label else image)[at : at + 3] += 240
    return images, labels.astype(np.uint8)


def mnist(folder, counts=(6, 4)):
    folder.mkdir(parents=True)
    for seed, (stem, count) in enumerate(zip(("train", "t10k"), counts, strict=True)):
        for kind, array in zip(("images-idx3", "labels-idx1"), bars(count, seed), strict=True):
            (folder / f"{stem}-{kind}-ubyte.gz").write_bytes(gzip.compress(idx(array)))
    return folder


def cifar(folder, suffix):
    """Batch n has one image of class n, whose channels are n, 100 and its row number."""
    folder.mkdir(parents=True)
    for n, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        planes = np.repeat([n, 100, *range(32)], [1024, 1024, *[32] * 32]).astype(np.uint8)
        pickled = pickle.dumps({"data": planes[None], "labels": [n]}, protocol=2)
        (folder / f"{name}{suffix}").write_bytes(bytes([n, *planes]) if suffix else pickled)
    return folder


def celeba(folder, as_csv=False):
    images = folder / ("img_align_celeba/img_align_celeba" if as_csv else "Img/img_align_celeba")
    images.mkdir(parents=True)
    for n in range(3):
        Image.fromarray(flat(80 * n, 22, 18)).save(images / f"00000{n}.jpg")
    attributes = "Blond_Hair No_Beard\n000000.jpg  1  1\n000001.jpg -1  1\n000002.jpg -1 -1\n"
    splits = "000000.jpg 0\n000001.jpg 1\n000002.jpg 2\n"
    files = {
        "Anno/list_attr_celeba.txt": f"3\n{attributes}",
        "Eval/list_eval_partition.txt": splits,
    }
    if as_csv:
        tables = f"image_id {attributes}", f"image_id partition\n{splits}"
        texts = (table.replace("  ", " ").replace(" ", ",") for table in tables)
        files = dict(zip(("list_attr_celeba.csv", "list_eval_partition.csv"), texts, strict=True))
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, newline="\r\n")
    return folder
