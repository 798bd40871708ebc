"""Scores the model, completes its folder and logs it to MLflow."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from vlrepro.captioner.benchmarks.measures import overall
from vlrepro.captioner.benchmarks.stored import GENERATED, StoredSet, sets_of_split
from vlrepro.captioner.encoded import Encodings
from vlrepro.captioner.evaluation import score_set, score_split
from vlrepro.captioner.scoring import Captioner
from vlrepro.captioner.settings import FAMILY, Params
from vlrepro.captioner.stages import BENCHMARKS, IMAGE_ENCODER
from vlrepro.data.prepared import PreparedSplit
from vlrepro.data.settings import SCENES
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.errors import say
from vlrepro.files import write_json, write_manifest
from vlrepro.params import read_params
from vlrepro.publishing import publish_evaluation
from vlrepro.reports import print_metrics, rounded, write_metrics
from vlrepro.stages import ENCODED, MODELS, PREPARED, REPORTS
from vlrepro.stopping import run_stage
from vlrepro.tracking.models import log_model
from vlrepro.tracking.runs import track

GROUPS = REPORTS / "groups.json"


def _print_table(title: str, rows: Mapping[str, Mapping[str, float]]) -> None:
    width, columns = max(map(len, rows)) + 2, next(iter(rows.values()))
    print(f"\n{title}\n{'':{width}}" + "".join(f"{column:>12}" for column in columns))
    for name, row in rows.items():
        print(f"{name:{width}}" + "".join(f"{value:12.3f}" for value in row.values()))


def _title(stored: StoredSet, scores: Mapping[str, Any]) -> str:
    origin = "" if stored.is_from_files else " (generated)"
    return f"{stored.name}{origin}: {scores['scored']} of {scores['items']} items scored"


def main() -> None:
    params, device = read_params(Params), claim_device(tf32=False)
    name, batch_size = params.evaluate.split, params.evaluate.batch_size
    with track(FAMILY, "evaluate", params, "evaluate") as run:
        model, split = Captioner.load(MODELS, device), PreparedSplit(PREPARED, name)
        # First, so that the model can be used even if scoring fails.
        write_manifest(MODELS / "config.json", {"family": FAMILY, "data_credit": split.credit})
        metrics: dict[str, Any] = {
            "data": {
                "split": name,
                "images": len(split),
                "captions": split.caption_total,
                "generated": params.data.source == SCENES,
            },
            "scorer": {
                "order": model.decoder.settings.scoring_order,
                "encoder": f"{model.encoder.source.label} at {model.encoder.image_size} px",
                "parser": model.reader.parser.label,
                "precision": "float32",
                "feature_precision": "float16",
            },
        }
        sets, scores, groups = sets_of_split(BENCHMARKS, name), {}, {}
        with memory_advice(f"Lower evaluate.batch_size (now {batch_size})."):
            if len(split):
                encodings = Encodings(ENCODED, IMAGE_ENCODER, device)
                features, trees = encodings.features(name, split.pixels), encodings.trees(name)
                metrics |= score_split(model.decoder, split, features, trees, batch_size)
            else:
                say(f"The {name} split is empty, so it is not scored. Raise data.{name}_share.")
            for stored in sets:
                kind = stored.name if stored.is_from_files else GENERATED
                scores[stored.name], groups[stored.name] = score_set(
                    model, stored, kind, batch_size
                )
        print_metrics(rounded(metrics))
        for stored in sets:
            _print_table(_title(stored, scores[stored.name]), scores[stored.name]["accuracy"])
        if mean := overall(scores):
            _print_table("The five published benchmarks", {"overall": mean})
        write_metrics(REPORTS, metrics | scores | ({"overall": mean} if mean else {}))
        write_json(GROUPS, rounded({name: table for name, table in groups.items() if table}))
        publish_evaluation(run, GROUPS)
        columns = {"image": "string", "captions": "string[]"}, {"scores": "double[]"}
        settings = {"decoder": asdict(model.decoder.settings)}
        log_model(run, MODELS, *columns, settings, ["spacy", "tokenizers", "matplotlib"])


if __name__ == "__main__":
    run_stage(main)
