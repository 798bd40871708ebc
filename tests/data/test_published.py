"""MNIST's, CIFAR-10's and CelebA's files, and folders without captions."""

import gzip
import hashlib
import pickle
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from published_sets import bars, celeba, cifar, idx, mnist
from servers import Handler, serving
from support import dead_address, flat, image_bytes, run, shared
from vlrepro.data.images import decode
from vlrepro.errors import UserError
from vlrepro.families.autoencoder.sources import open_data
from vlrepro.families.registry import find_family
from vlrepro.nn.resize import to_square
from vlrepro.project.presets import changed_params

IMAGES = "train-images-idx3-ubyte.gz"


def rows_of(source):
    params = changed_params(find_family("autoencoder"), None, [("data.source", str(source))])
    return list(open_data(params).rows())


def pixels_of(row):
    return np.asarray(
        decode(row.image.read_bytes() if isinstance(row.image, Path) else row.image())
    )


def require_the_bars(rows):
    for seed, (split, count) in enumerate({"train": 6, "test": 4}.items()):
        of_split, (images, labels) = [row for row in rows if row.split == split], bars(count, seed)
        assert [row.captions for row in of_split] == [(str(label),) for label in labels]
        assert np.array_equal([pixels_of(row)[..., 0] for row in of_split], images)


@pytest.mark.parametrize("layout", ["zipped", "both", "dotted", "torchvision"])
def test_idx_files_as_people_have_them(tmp_path, layout):
    folder = mnist(tmp_path / ("set/MNIST/raw" if layout == "torchvision" else "set"))
    for path in list(folder.iterdir()) if layout != "zipped" else []:
        name = path.stem.replace("-idx", ".idx") if layout == "dotted" else path.stem
        path.with_name(name).write_bytes(gzip.decompress(path.read_bytes()))
        path.with_name(f"._{name}").write_text("litter")
        if layout == "dotted":
            path.unlink()
    require_the_bars(rows_of(tmp_path / "set"))


def test_no_cut_of_an_idx_file_goes_unnoticed(tmp_path):
    path, whole = mnist(tmp_path / "set") / IMAGES, idx(bars(6, 0)[0])
    for content in (whole, gzip.compress(whole)):
        for length in [*range(20), len(content) // 2, len(content) - 1]:
            path.write_bytes(content[:length])
            with pytest.raises(UserError, match=f"{IMAGES} .*(truncated|does not start)"):
                rows_of(path.parent)


def test_idx_files_that_do_not_belong_together_are_refused(tmp_path):
    folder = mnist(tmp_path / "set")
    with pytest.raises(UserError, match="one file of a published set"):
        rows_of(folder / IMAGES)
    shutil.copy(folder / "t10k-labels-idx1-ubyte.gz", folder / "train-labels-idx1-ubyte.gz")
    with pytest.raises(UserError, match="has 4 labels for the 6 images"):
        rows_of(folder)
    shutil.copy(folder / IMAGES, folder / f"letters-{IMAGES}")
    with pytest.raises(UserError, match="several sets: letters-train"):
        rows_of(folder)


def test_idx_sets_in_several_folders_are_never_mixed(tmp_path):
    first = mnist(tmp_path / "root/MNIST/raw")
    mnist(tmp_path / "root/FashionMNIST/raw")
    with pytest.raises(UserError, match=r"several sets: FashionMNIST/raw/t10k.*, MNIST/raw/train"):
        rows_of(tmp_path / "root")
    for path in first.iterdir():
        stem, _, name = path.name.partition("-")
        moved = tmp_path / "by split" / stem.replace("t10k", "test") / name
        moved.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, moved)
    require_the_bars(rows_of(tmp_path / "by split"))


@pytest.mark.parametrize("gone", ["t10k-images-idx3", "train-labels-idx1"])
def test_an_idx_file_without_its_partner_is_refused(tmp_path, gone):
    (mnist(tmp_path / "set") / f"{gone}-ubyte.gz").unlink()
    with pytest.raises(UserError, match=f"has no file of {gone.split('-')[1]} beside it"):
        rows_of(tmp_path / "set")


def test_emnists_images_are_turned_upright(tmp_path):
    images, _ = bars(2, 0)
    (tmp_path / "emnist-letters-train-images-idx3-ubyte").write_bytes(idx(images))
    assert np.array_equal(pixels_of(rows_of(tmp_path)[0])[..., 0], images[0].T)


def test_a_folders_own_captions_win_over_a_published_set_in_it(tmp_path):
    mnist(tmp_path / "cats/MNIST/raw")
    Image.fromarray(flat(0)).save(tmp_path / "cats/tom.png")
    (tmp_path / "cats/tom.txt").write_text("a cat")
    assert [row.captions for row in rows_of(tmp_path / "cats")] == [("a cat",)]
    (celeba(tmp_path / "faces") / "metadata.csv").write_text("file,text\n000001.jpg,a face\n")
    assert rows_of(tmp_path / "faces")[0].captions == ("a face",)


def test_the_real_mnist():
    rows = rows_of(shared("mnist"))
    assert Counter(row.split for row in rows) == {"train": 60_000, "test": 10_000}
    assert [row.captions[0] for row in rows if row.split == "test"][:4] == ["7", "2", "1", "0"]


def test_a_frame_leaves_a_digits_pixels_as_they_are_and_shrinks_a_larger_image():
    (digit,), _ = bars(1, 0)
    framed = to_square(Image.fromarray(digit).convert("RGB"), 16, "frame", (0, 0, 0))
    assert np.array_equal(framed[..., 1], np.pad(digit, 2))
    assert (to_square(Image.fromarray(flat(99, 40)), 16, "frame", (0, 0, 0)) == 99).all()


@pytest.mark.parametrize("suffix", ["", ".bin"])
def test_cifar_in_both_of_its_forms(tmp_path, suffix):
    folder = cifar(tmp_path / "cifar-10-batches", suffix)
    rows = rows_of(tmp_path)
    assert [(*row.captions, row.split) for row in rows[-2:]] == [("deer", "train"), ("dog", "test")]
    assert pixels_of(rows[3])[7, 20].tolist() == [3, 100, 7]
    batch = folder / f"data_batch_2{suffix}"
    batch.write_bytes(batch.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"data_batch_2.* (is truncated|is not a whole pickle)"):
        rows_of(tmp_path)
    batch.unlink()
    with pytest.raises(UserError, match=r"data_batch_2.* is missing"):
        rows_of(tmp_path)


def test_a_batch_that_wants_to_run_code_is_refused(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (cifar(tmp_path / "set", "") / "test_batch").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(UserError, match=r"wants to run _?io\.open"):
        rows_of(tmp_path / "set")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("as_csv", [False, True])
def test_celeba_with_its_attributes_and_partition(tmp_path, as_csv):
    rows = rows_of(celeba(tmp_path, as_csv))
    assert [(row.captions, row.split, pixels_of(row).max()) for row in rows] == [
        (("Blond_Hair", "No_Beard"), "train", 0),
        (("No_Beard",), "valid", 80),
        ((), "test", 160),
    ]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("Anno/list_attr_celeba.txt", "-1  1", "-1", "line 4: this is not a name and 2 values"),
        ("Eval/list_eval_partition.txt", "g 1", "g 3", "line 2: this is not a name and 0, 1 or 2"),
        ("Eval/list_eval_partition.txt", "000002.jpg 2", "", "000002.jpg is in only one of"),
    ],
)
def test_a_faulty_celeba_line_is_named(tmp_path, file, old, new, message):
    path = celeba(tmp_path) / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        rows_of(tmp_path)


def test_images_need_no_caption_and_take_their_folders_name(tmp_path):
    for grey, name in enumerate(["a.png", "cats/b.png", "cats/c.png", "test/d.png"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(flat(grey)).save(tmp_path / name)
    (tmp_path / "sizes.csv").write_text("width,height\n16,16\n")
    assert [row.captions for row in rows_of(tmp_path)] == [(), ("cats",), ("cats",), ()]
    (tmp_path / "cats/c.txt").write_text("a tabby")
    assert rows_of(tmp_path)[2].captions == ("a tabby",)
    report = run(tmp_path, "vlrepro", "inspect", ".", "--family", "autoencoder").stdout
    assert "4 rows give 4 distinct images with 2 captions" in report


@pytest.mark.parametrize(
    ("table", "captions"),
    [
        ("file_name,label,split\na.png,3,train\nb.png,5,test", [("3",), ("5",), ()]),
        ("file;split\na.png;train\nb.png;test", [(), (), ()]),
    ],
)
def test_a_table_without_captions_gives_its_classes_and_splits(tmp_path, table, captions):
    for grey, name in enumerate("abc"):
        Image.fromarray(flat(grey)).save(tmp_path / f"{name}.png")
    (tmp_path / "metadata.csv").write_text(table)
    rows = rows_of(tmp_path)
    assert [row.captions for row in rows] == captions
    assert [(row.image.name, row.split) for row in rows] == [
        ("a.png", "train"),
        ("b.png", "test"),
        ("c.png", None),
    ]


def test_parquet_with_only_images(tmp_path):
    pd.DataFrame({"image": [image_bytes(Image.new("L", (4, 4)))]}).to_parquet(
        tmp_path / "a.parquet"
    )
    assert [(type(row.image), row.captions) for row in rows_of(tmp_path)] == [(bytes, ())]


@pytest.mark.parametrize(
    ("folder", "label"),
    [("train/n01/images", "n01"), ("cats/train", "cats"), ("test/train", "train")],
)
def test_a_class_is_the_nearest_folder_that_says_something(tmp_path, folder, label):
    (tmp_path / folder).mkdir(parents=True)
    Image.fromarray(flat(0)).save(tmp_path / folder / "a.png")
    assert rows_of(tmp_path)[0].captions == (label,)


def test_celeba_in_png_is_found_and_without_images_is_refused(tmp_path):
    for path in list(celeba(tmp_path).rglob("*.jpg")):
        path.rename(path.with_suffix(".png"))
    assert rows_of(tmp_path)[1].image.name == "000001.png"
    shutil.rmtree(tmp_path / "Img")
    with pytest.raises(UserError, match=r"Unpack img_align_celeba\.zip"):
        rows_of(tmp_path)


class Mirror(Handler):
    def __init__(self, folder, *arguments):
        self.folder = folder
        super().__init__(*arguments)

    def do_GET(self):
        self.send(200, (self.folder / self.path[1:]).read_bytes())

    do_HEAD = do_GET


@pytest.mark.slow
def test_torchvisions_download_fails_clearly_and_is_needed_once(tmp_path, monkeypatch):
    from torchvision.datasets import MNIST

    folder = mnist(tmp_path / "mirror")
    sums = [(path.name, hashlib.md5(path.read_bytes()).hexdigest()) for path in folder.iterdir()]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(MNIST, "resources", sums)
    with dead_address() as address:
        monkeypatch.setattr(MNIST, "mirrors", [f"{address}/"])
        with pytest.raises(UserError, match=r"could not be downloaded .*name their folder"):
            rows_of("torchvision:mnist")
    with serving(partial(Mirror, folder)) as server:
        monkeypatch.setattr(MNIST, "mirrors", [f"{server.address}/"])
        require_the_bars(rows_of("torchvision:mnist"))
    require_the_bars(rows_of("torchvision:MNIST"))
    with pytest.raises(UserError, match="Did you mean 'cifar10'"):
        rows_of("torchvision:cifar-10")
