"""The reasoner's `photos` preset, with its real encoders, on a plain table."""

import numpy as np
import pandas as pd
import pytest

import vlrepro
from browsing import block, click_example, expect, page_of
from long_run_checks import logged_model
from support import commit, metrics_of, new_project, run, run_stages, set_param
from vcr_files import colour_questions, record, vcr, write_table


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    parent = tmp_path_factory.mktemp("photos")
    table = colour_questions(parent / "questions")
    folder = new_project(parent, "reasoning", preset="photos-smoke", data=table)
    run(folder, "dvc", "repro")
    commit(folder)
    return folder


def test_it_learns_by_looking_beside_its_baselines(project):
    scores = metrics_of(project)["q_to_a"]
    assert scores["model"] == scores["regression"] == 1
    assert max(scores["text_only"], scores["blanked"]) <= 2 / 3
    assert scores["chance"] == pytest.approx(5 / 12, abs=1e-4)
    run(project, "vlrepro", "report", project.parent / "paper")
    card = (project.parent / "paper/model-card.md").read_text()
    assert "A regression between frozen" in card
    assert "The network is a small matcher." in card


def test_every_way_to_ask_gives_what_evaluate_saw(project, monkeypatch):
    image = str(project.parent / "questions/pictures/48.png")
    row = {"image": image, "question": "Which colour?", "answer_choices": ["green", "red"]}
    (result,) = (model := vlrepro.load(project)).predict([row])
    seen = pd.read_csv(project / "reports/leaderboard.csv", index_col=0).iloc[0]
    np.testing.assert_allclose([*result["answer_probabilities"], 0], seen, atol=2e-3)
    assert vlrepro.load(max(project.glob("work/train@network/*/step-*.pt"))).predict([row]) == [
        result
    ]
    for changes, problem in [
        ({"question": "Why? " * 99}, "longer than the text encoder reads"),
        ({"question": "[0]?", "objects": ["cup"], "boxes": [[1, 1, 9, 9]]}, "sees no box"),
    ]:
        with pytest.raises(vlrepro.UserError, match=problem):
            model.predict([row | changes])
    served = logged_model(project, "reasoning", monkeypatch).predict(pd.DataFrame([row]))
    assert served["answer_probabilities"][0] == result["answer_probabilities"]
    with page_of(project) as page:
        click_example(page)
        expect(block(page, "Answer").locator("meter")).to_have_count(2)


def test_rationales_are_learnt_from_the_words_that_they_share_with_the_answer(copy):
    source, rng = vcr(copy.parent / "vcr"), np.random.default_rng(0)
    for split, count in {"train": 200, "test": 20}.items():
        records = []
        for number in range(count):
            words = [f"w{n}" for n in rng.choice(9999, 4, replace=False)]
            texts = {
                "answer_choices": words,
                "rationale_choices": [f"as {w}" for w in np.roll(words, 1)],
            }
            records.append(record(split, number % 4, annot_id=None, **texts))
        write_table(source / f"{split}.jsonl", records)
    set_param(copy, "data.source", str(source))
    run_stages(copy)
    metrics = metrics_of(copy)
    assert metrics["qa_to_r"]["model"] == metrics["qa_to_r"]["word_overlap"] == 1
    assert metrics["data"]["tags_dropped"] == 1
