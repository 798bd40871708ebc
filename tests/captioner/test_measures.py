"""The benchmarks' figures, on scores whose answers are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import shared
from vlrepro.families.captioner.benchmarks.measures import (
    ARO_RELATIONS,
    PUBLISHED,
    figures,
    groups,
    overall,
)
from vlrepro.families.captioner.benchmarks.sets import StoredItem
from vlrepro.families.captioner.settings import BenchmarkFiles
from vlrepro.families.captioner.sources import read_set

PAIR = ["the cup on the box", "the box on the cup"]


def outcomes(*rows):
    """Each row is a part, a group, and how many of its items are right and how many wrong."""
    items, scores = [], []
    for part, group, right, wrong in rows:
        items += [StoredItem(part, "", group, [0], PAIR)] * (right + wrong)
        scores += [np.array([[1.0, 0.0]])] * right + [np.array([[0.0, 1.0]])] * wrong
    return items, {"model": scores}


def column(benchmark, items, scores, name="model"):
    return {figure: row[name] for figure, row in figures(benchmark, items, scores).items()}


def test_aro_names_pooled_macro_and_filtered_macro_which_all_differ():
    items, scores = outcomes(
        ("relation", "on", 9, 1),
        ("relation", "wearing", 1, 1),
        ("relation", "near", 0, 8),
        ("attribution", "red_tall", 20, 5),
        ("attribution", "tall_red", 0, 24),
    )
    assert len(ARO_RELATIONS) == 45
    assert column("aro", items, scores) == pytest.approx(
        {
            "relation_pooled": 0.5,
            "relation_macro": 1.4 / 3,
            "relation_filtered_macro": 0.7,
            "attribution_pooled": 20 / 49,
            "attribution_macro": 0.4,
            "attribution_filtered_macro": 0.8,
            "overall": 0.75,
        }
    )
    pairs = groups(items, scores)["attribution"]
    assert {name: (row["items"], row["model"]) for name, row in pairs.items()} == {
        "red_tall": (25, 0.8),
        "tall_red": (24, 0),
    }


def test_aro_attribution_is_undefined_without_a_pair_of_25_items():
    found = column("aro", *outcomes(("attribution", "red_tall", 24, 0), ("relation", "on", 1, 0)))
    assert not {"attribution_filtered_macro", "overall"} & found.keys()


def test_sugarcrepe_gives_macro_and_pooled_figures_and_no_overall_from_a_subset():
    swaps = [("swap_att", None, 9, 0), ("swap_obj", None, 0, 1), ("add_att", None, 1, 0)]
    assert column("sugarcrepe", *outcomes(*swaps)) == {
        "add_att": 1,
        "swap_att": 1,
        "swap_obj": 0,
        "swap_macro": 0.5,
        "swap_pooled": 0.9,
    }
    rest = [(part, None, 1, 3) for part in ("add_obj", "replace_att", "replace_obj", "replace_rel")]
    found = column("sugarcrepe", *outcomes(*swaps, *rest))
    assert found["overall"] == pytest.approx((0.625 + 0.25 + 0.5) / 3)


def test_vl_checklist_and_fg_ovd_weigh_their_files_equally():
    parts = {"attribute/color/vg": 4, "attribute/size/vg": 0, "object/a": 1, "relation/b": 1}
    found = column("vl_checklist", *outcomes(*((part, None, n, 1) for part, n in parts.items())))
    assert (found["attribute"], found["overall"]) == pytest.approx((0.4, 1.4 / 3))
    parts = {"hard": 0, "medium": 1, "easy": 3, "trivial": 3, "color": 9}
    found = column("fg_ovd", *outcomes(*((part, None, n, 1) for part, n in parts.items())))
    assert found["overall"] == 0.5


def test_vl_checklist_has_no_mean_of_a_kind_that_lacks_a_file():
    parts = ("attribute/color/vg", "object/size/large/vg", "relation/action/vg")
    items, scores = outcomes(*((part, None, 1, 1) for part in parts))
    found = figures("vl_checklist", items, scores, unscored=["relation/action/hake"])
    assert found.keys() == {*parts, "attribute", "object"}


def test_the_true_caption_must_beat_every_negative():
    items = [StoredItem("all", "", None, [0], ["a b.", "c d .", "e f", "g h i"])] * 3
    scores = {"model": [np.array([row]) for row in ([3, 2, 2, 1], [3, 1, 4, 1], [3, 1, 1, 3])]}
    expected = {"model": 1 / 3, "fewer_words": 1 / 3, "chance": 1 / 4, "ties": 1 / 3}
    assert figures("own", items, scores)["overall"] == pytest.approx(expected)


def test_constant_and_bag_of_words_scorers_earn_nothing_and_their_ties_show():
    items = [StoredItem("swap_obj", "", None, [0], PAIR)] * 4
    bag = [np.array([[sum(map(len, text.split())) for text in PAIR]])] * 4
    row = figures("sugarcrepe", items, {"model": bag, "constant": [np.zeros((1, 2))] * 4})
    assert row["swap_obj"].items() >= {"model": 0, "constant": 0, "ties": 1}.items()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_score_that_is_not_finite_is_refused(value):
    items, _ = outcomes(("all", None, 1, 0))
    with pytest.raises(ValueError, match="not finite"):
        figures("own", items, {"model": [np.array([[value, 0]])]})


def colorswap(matrices):
    items = [StoredItem("test", "", None, [0, 1], PAIR)] * len(matrices)
    return figures("colorswap", items, {"model": list(map(np.array, matrices))})


@given(st.lists(st.tuples(st.floats(-9, 0), st.floats(-9, 0)), min_size=1))
def test_any_blind_scorer_gets_nothing_on_colorswap(captions):
    assert {row["model"] for row in colorswap([[row, row] for row in captions]).values()} == {0}


def test_colorswap_tells_text_image_and_group_scores_apart():
    text_only, image_only, both = [[2, 1], [3, 4]], [[2, 3], [1, 4]], [[4, 1], [2, 3]]
    found = colorswap([text_only, text_only, image_only, both])
    assert [row["model"] for row in found.values()] == [0.75, 0.5, 0.25, 0.75]


def test_random_scores_meet_colorswaps_stated_chance():
    for row in colorswap(np.random.default_rng(0).random((5000, 2, 2))).values():
        assert row["model"] == pytest.approx(row["chance"], abs=0.02)


def test_the_overall_figure_needs_all_five_benchmarks():
    sets = {
        name: {"accuracy": {"overall": {"model": number / 10}}, "coverage": 1 - number / 8}
        for number, name in enumerate(PUBLISHED)
    }
    assert overall(sets) == {"model": pytest.approx(0.2), "coverage": 0.5}
    assert overall({**sets, "aro": {"accuracy": {}}}) is None


def test_fewer_words_on_the_real_sugarcrepe():
    read = read_set("sugarcrepe", BenchmarkFiles(str(shared("sugarcrepe")), None, ())).items
    items = [StoredItem(item.part, "", None, [0], list(item.captions)) for item in read]
    assert (len(items), sum(item.part == "swap_obj" for item in items)) == (7511, 245)
    found = column("sugarcrepe", items, {"model": [np.zeros((1, 2))] * 7511}, "fewer_words")
    assert (found["add_att"], found["add_obj"]) == pytest.approx((0.992, 0.986), abs=0.001)
    assert all(0.44 < found[name] < 0.55 for name in found if name.startswith(("swap", "repl")))
