"""Which clips train, and which are held out: rows' own splits, signers and copies."""

import numpy as np
import pytest

from sign_files import clip_of, prepared, write_rows
from vlrepro.engine.randomness import derive_seed
from vlrepro.errors import UserError
from vlrepro.families.sign.evaluate import signer_overlap

TEST = "data.test_share=0.2"


def source_of(folder, rows, clips=()):
    """A table of `rows`, whose clips are `clips` and then all different."""
    (folder := folder / "clips").mkdir(exist_ok=True)
    for number in range(len(rows)):
        clip = clips[number] if number < len(clips) else clip_of("A B", seed=number)
        np.save(folder / f"{number}.npy", clip)
    named = ({"keypoints": f"{n}.npy", "gloss": "A B", **row} for n, row in enumerate(rows))
    write_rows(folder / "train.jsonl", named)
    return folder


def numbers(splits):
    return [{int(row.name.removesuffix(".npy")) for row in split.rows} for split in splits]


def signers(splits):
    return [{row.signer for row in split.rows} for split in splits]


def test_a_rows_split_stands(tmp_path):
    rows = [{"split": "train"}, {}, {"split": "Val"}, {"split": "test"}, {"split": "dev"}]
    assert numbers(prepared(source_of(tmp_path, rows), TEST)) == [{0, 1}, {2, 4}, {3}]


def test_an_unknown_or_contradictory_split_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 2: \"split\" is 'fold3'"):
        prepared(source_of(tmp_path, [{}, {"split": "fold3"}]))
    row = {"keypoints": "1.npy", "gloss": "A", "split": "train"}
    write_rows(source_of(tmp_path, [{}, {}]) / "test.jsonl", [row])
    with pytest.raises(UserError, match=r"test.jsonl, line 1: .* but the file is the test split"):
        prepared(tmp_path / "clips")


@pytest.mark.parametrize("key", ["signer", "signer_id", "speaker"])
def test_named_signers_are_held_out_by_default(tmp_path, key):
    splits = prepared(source_of(tmp_path, [{key: n % 10} for n in range(30)]), TEST)
    order = sorted(map(str, range(10)), key=lambda name: derive_seed("test", 0, name))
    train, valid, test = signers(splits)
    assert (len(train), len(valid), test) == (7, 1, {*order[:2]})
    assert len(train | valid | test) == 10
    assert signer_overlap(splits[2], splits[0]) == {"clips_by_training_signers": 0}


def test_a_name_is_one_signer_in_any_case_and_nameless_clips_train(tmp_path):
    names = ["Ann", "ann", "ANN ", "Bo", "bo", "Cy", "cy", None]
    source = source_of(tmp_path, [{"signer": name} for name in names])
    for seed in range(6):
        splits = prepared(source, f"data.split_seed={seed}")
        assert numbers(splits)[1] in ({0, 1, 2}, {3, 4}, {5, 6})
        assert set.union(*signers(splits)) == {"Ann", "Bo", "Cy", None}
    assert signer_overlap(splits[1], splits[0])["clips_by_unnamed_signers"] == len(splits[1])


@pytest.mark.parametrize(("count", "trained"), [(1, 1), (2, 1), (3, 2)])
def test_of_few_signers_test_gets_the_new_one(tmp_path, capsys, count, trained):
    splits = prepared(source_of(tmp_path, [{"signer": n % count} for n in range(30)]), TEST)
    train, valid, test = signers(splits)
    assert (len(train), len(test - train)) == (trained, count - trained)
    assert valid <= train
    assert signer_overlap(splits[1], splits[0]) == {"clips_by_training_signers": len(splits[1])}
    assert "Too few signers are left to hold one out for valid" in capsys.readouterr().err


@pytest.mark.parametrize(("tested", "trained"), [(0, 4), ("new", 3)])
def test_validation_has_new_signers_if_the_sources_test_has(tmp_path, tested, trained):
    rows = [*({"signer": n % 4} for n in range(24)), {"signer": tested, "split": "test"}]
    train, valid, _ = signers(prepared(source_of(tmp_path, rows)))
    assert (len(train), len(train | valid), bool(valid)) == (trained, 4, True)


@pytest.mark.parametrize(
    ("names", "how", "message"),
    [
        (["a", "b", None], "signer", "line 3 names no signer"),
        (["a", "b", None, None, None], "auto", "line 3 names no signer, like 3 of the 5"),
        (["a", "a"], "signer", "Too few signers"),
    ],
)
def test_a_split_by_signer_that_cannot_be_made_is_refused(tmp_path, names, how, message):
    source = source_of(tmp_path, [{"signer": name} for name in names])
    with pytest.raises(UserError, match=message):
        prepared(source, f"data.split_by={how}")
    assert len(prepared(source, "data.split_by=clip")[1])


@pytest.mark.parametrize(
    "twin",
    [np.copy, np.round, lambda clip: (clip / 640 + 0.1).astype(np.float16)],
    ids=["exact", "rounded", "in other units"],
)
def test_copies_stay_on_one_side(tmp_path, twin):
    clips = [clip_of("A B", seed=number) for number in range(20)]
    source = source_of(tmp_path, [{}] * 40, [*clips, *map(twin, clips)])
    splits = prepared(source, "data.valid_share=0.3", "data.test_share=0.3")
    sides = [{number % 20 for number in split} for split in numbers(splits)]
    assert all(sides)
    assert (sum(map(len, sides)), sum(map(len, splits))) == (20, 40)


def test_a_recompressed_video_is_a_copy_and_another_take_is_none(tmp_path):
    clip, other = clip_of("A B"), clip_of("A B", frames=11)
    jitter = np.random.default_rng(1).normal(0, 3, clip.shape)
    rows = [{"square_pixels": True, "split": split} for split in ("train", "test", "valid")]
    train, *_ = prepared(source_of(tmp_path, rows, [clip, clip + jitter, other]))
    assert train.about["tallies"]["near_copies"] == [1, 2]


def test_a_copy_under_two_names_keeps_both_signers_on_one_side(tmp_path):
    rows, clip = [{"signer": name} for name in "abcabc"], clip_of("B")
    source = source_of(tmp_path, rows, [clip, clip])
    for seed in range(4):
        assert signers(prepared(source, f"data.split_seed={seed}"))[1] in ({"a", "b"}, {"c"})
    with pytest.raises(UserError, match=r"different signers, such as .*line 1 and .*line 2\."):
        prepared(source_of(tmp_path, rows, [clip] * 3))


def test_across_a_sources_splits_exact_copies_leave_and_near_ones_are_counted(tmp_path):
    one, two = clip_of("B"), clip_of("C")
    rows = [{}, {}, {"split": "test"}, {"split": "test"}, {"split": "valid"}, {}]
    splits = prepared(source_of(tmp_path, rows, [one, two, one, two.round()]))
    assert numbers(splits) == [{1, 5}, {4}, {2, 3}]
    expected = {"rejected": [0, 6], "copies_left_out": [1, 3], "near_copies": [1, 3]}
    assert splits[0].about["tallies"] == expected
    with pytest.raises(UserError, match="none is left to train on"):
        prepared(source_of(tmp_path, rows[1:3], [one, one]))


def test_an_absolute_path_is_hashed_as_written_and_not_stored(tmp_path):
    source = source_of(tmp_path, [{}] * 20)
    (source / "0.npy").rename(tmp_path / "0.npy")
    paths = [str(tmp_path / "0.npy"), *(str(source / f"{n}.npy") for n in range(1, 20))]
    write_rows(source / "train.jsonl", [{"keypoints": path, "gloss": "A B"} for path in paths])
    train, valid, _ = prepared(source, "data.valid_share=0.5")
    names = [".../0.npy", *(f"{n}.npy" for n in range(1, 20))]
    assert {row.name for row in train.rows + valid.rows} == {*names}
    is_held_out = [derive_seed("valid", 0, path) / 2**63 < 0.5 for path in paths]
    assert [name in {row.name for row in valid.rows} for name in names] == is_held_out
