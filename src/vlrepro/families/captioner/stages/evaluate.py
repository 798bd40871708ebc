"""Scores the model on the held-out split and the benchmarks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from vlrepro.data.encoded import check_encoded, require_few_cut
from vlrepro.data.prepared import PreparedSplit
from vlrepro.data.settings import SCENES
from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.sharing import everywhere
from vlrepro.errors import say
from vlrepro.families.captioner.benchmarks.measures import PUBLISHED, overall
from vlrepro.families.captioner.benchmarks.stored import GENERATED, SWAPS, StoredSet
from vlrepro.families.captioner.comparisons import Comparisons
from vlrepro.families.captioner.encoded import Encodings
from vlrepro.families.captioner.evaluation import (
    score_captions,
    score_set,
    score_split,
    write_split,
)
from vlrepro.families.captioner.reader import LIMIT
from vlrepro.families.captioner.scoring import Captioner
from vlrepro.families.captioner.settings import Params
from vlrepro.families.captioner.stages import BENCHMARKS, CAPTIONS, COMPARISONS, IMAGE_ENCODER
from vlrepro.families.captioner.writing import BeamSearch
from vlrepro.io.files import json_lines, write_json, write_text
from vlrepro.io.layout import ENCODED, MODELS, PREPARED, REPORTS
from vlrepro.pipeline.evaluating import SaveConfig, Scores
from vlrepro.pipeline.predicting import Row
from vlrepro.pipeline.reports import print_metrics, rounded

GROUPS = REPORTS / "groups.json"


def _print_table(title: str, rows: Mapping[str, Mapping[str, float]]) -> None:
    width, columns = max(map(len, rows)) + 2, [f" {name:>11}" for name in next(iter(rows.values()))]
    print(f"\n{title}\n{'':{width}}" + "".join(columns))
    for name, row in rows.items():
        print(
            f"{name:{width}}"
            + "".join(f"{v:{len(c)}.3f}" for v, c in zip(row.values(), columns, strict=True))
        )


def _title(stored: StoredSet, scores: Mapping[str, Any]) -> str:
    origin = " (generated)" * (stored.kind in (GENERATED, SWAPS))
    return f"{stored.name}{origin}: {scores['scored']} of {scores['items']} items scored"


def evaluate(params: Params, save_config: SaveConfig) -> Scores:
    check_encoded(ENCODED, params.data.max_cut_share, LIMIT)
    device = claim_device()
    name, batch_size = params.evaluate.split, params.evaluate.batch_size
    model, split = everywhere(Captioner.load, MODELS, device), PreparedSplit(PREPARED, name)
    search = BeamSearch(params.evaluate.beams, params.evaluate.length_penalty)
    save_config(
        {"data_credit": split.credit} | ({"search": asdict(search)} if model.writes else {})
    )
    is_halved = model.encoder.precision == "bfloat16"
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
            "precision": "float32" + ", with the encoder in bfloat16" * is_halved,
            "feature_precision": "float16",
        },
    }
    others, written = Comparisons.read(COMPARISONS), dict[str, Sequence[str]]()
    sets, scores, groups = others.sets(BENCHMARKS, split, name), {}, {}
    with memory_advice(f"Lower evaluate.batch_size (now {batch_size})."):
        if len(split):
            encodings = Encodings(ENCODED, IMAGE_ENCODER, device, model.encoder)
            features, trees = encodings.features(name, split.pixels), encodings.trees(name)
            metrics |= score_split(model.decoder, split, features, trees, batch_size)
            metrics.get("own_image", {}).update(others.own_image)
            if model.writes:
                ours = write_split(model, features, len(split), search, batch_size)
                written = {"model": ours, **others.captions}
                metrics |= score_captions(split.captions_by_image(), written)
        else:
            say(f"The {name} split is empty, so it is not scored. Raise data.{name}_share.")
        for stored in sets:
            known = features if stored.pixels is split.pixels else None
            scores[stored.name], groups[stored.name] = score_set(
                model, stored, batch_size, others.scores(stored), known
            )
            cut = scores[stored.name]["cut_captions"], len(stored.captions())
            require_few_cut(cut, params.data.max_cut_share, LIMIT, f"captions of {stored.name}")
    print_metrics(rounded(metrics))
    for stored in sets:
        _print_table(_title(stored, scores[stored.name]), scores[stored.name]["accuracy"])
    if mean := overall(scores):
        _print_table("The five published benchmarks", {"overall": mean})
        metrics["data"]["benchmark_items"] = sum(scores[name]["scored"] for name in PUBLISHED)
    write_json(GROUPS, rounded({name: table for name, table in groups.items() if table}))
    rows = zip(*written.values(), strict=True)
    write_text(CAPTIONS, json_lines(dict(zip(written, row, strict=True)) for row in rows))
    metrics |= scores | ({"overall": mean} if mean else {})
    inputs, outputs = {"image": "string", "captions": "string[]"}, {"scores": "double[]"}
    if model.writes:  # of any type, or MLflow would refuse rows that leave it out
        inputs["captions"] = outputs["caption"] = "any?"
    settings = {"decoder": asdict(model.decoder.settings)}
    return Scores(metrics, inputs, outputs, settings, is_printed=True)


def held_out_rows(params: Params) -> Iterator[Row]:
    for image, captions in PreparedSplit(PREPARED, params.evaluate.split).examples():
        yield {"image": image, "captions": captions}
