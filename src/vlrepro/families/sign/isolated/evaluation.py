"""Accuracy over all held-out clips and by signer, beside nearest neighbour."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from vlrepro.engine.device import claim_device
from vlrepro.errors import say
from vlrepro.families.sign.evaluation import of_each_clip
from vlrepro.families.sign.isolated.confusion import draw_confusion
from vlrepro.families.sign.isolated.predictor import TOP, Predictor
from vlrepro.families.sign.isolated.settings import Params
from vlrepro.families.sign.neighbours import nearest_first
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.prepared import ClipSplit, reported_split
from vlrepro.families.sign.rows import COLUMNS
from vlrepro.io.files import json_lines, write_text
from vlrepro.io.layout import EVALUATION_FIGURES, MODELS, PREPARED, REPORTS
from vlrepro.pipeline.evaluating import SaveConfig, Scores

_OUTPUTS = {"gloss": "string", "glosses": "string[]", "probabilities": "double[]"}
Rankings = Sequence[Sequence[str]]  # for each clip, the likeliest signs first


def nearest_neighbours(split: ClipSplit, train: ClipSplit, poses: Poses) -> Rankings:
    labels, orders = train.glosses, nearest_first(split, train, poses)
    return [[*dict.fromkeys(labels[row] for row in order)][:TOP] for order in orders]


def accuracy(rankings: Rankings, labels: Sequence[str], top: int, rows: Sequence[int]) -> float:
    return sum(labels[row] in rankings[row][:top] for row in rows) / len(rows)


def _score(model: Predictor, split: ClipSplit, train: ClipSplit) -> dict[str, Any]:
    results, labels = of_each_clip(model._ranked, split, "Classifying"), split.glosses
    lines = (
        {"name": row.name, "label": row.gloss, **result}
        for row, result in zip(split.rows, results, strict=True)
    )
    write_text(REPORTS / "predictions.jsonl", json_lines(lines))
    draw_confusion(
        labels,
        [result["gloss"] for result in results],
        split.name,
        EVALUATION_FIGURES / "confusion.png",
    )
    commonest = [sign for sign, _ in Counter(train.glosses).most_common(TOP)]
    scorers = {
        "model": [result["glosses"] for result in results],
        "nearest_neighbour": nearest_neighbours(split, train, model._design.poses),
        "commonest": [commonest] * len(split),
    }

    def of(top: int, rows: Sequence[int]) -> dict[str, float]:
        return {who: accuracy(rankings, labels, top, rows) for who, rankings in scorers.items()}

    by_signer: dict[str, list[int]] = {}
    for number, row in enumerate(split.rows):
        if row.signer:
            by_signer.setdefault(row.signer.replace(".", "_"), []).append(number)
    scores: dict[str, Any] = {
        "accuracy": of(1, range(len(split))),
        "top5_accuracy": of(TOP, range(len(split))),
    }
    each = {name: {"clips": len(rows), **of(1, rows)} for name, rows in sorted(by_signer.items())}
    return scores | ({"by_signer": each} if each else {})


def evaluate(params: Params, save_config: SaveConfig) -> Scores:
    claim_device()
    train, split = ClipSplit(PREPARED, "train"), reported_split(PREPARED, params.evaluate.split)
    save_config({"data_credit": train.about["credit"]})
    model, known = Predictor(MODELS), set(train.glosses)
    about = {"split": split.name, "clips": len(split), "generated": split.about["generated"]}
    about |= {"signs": len(known), "unknown_glosses": sum(g not in known for g in split.glosses)}
    metrics: dict[str, Any] = {"data": about | split.signer_overlap(train) | split.left_out()}
    if len(split):
        if split.name != params.evaluate.split:
            say("There is no test split. These figures are from the validation split.")
        metrics |= _score(model, split, train)
    else:
        write_text(REPORTS / "predictions.jsonl", "")
        say("No clip is held out, so nothing is scored. Each sign needs more than one.")
    return Scores(metrics, COLUMNS, _OUTPUTS, {"network": asdict(model._design.network)})
