"""Chooses the decoding on validation data, and scores the model."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from vlrepro.data.settings import SPLITS
from vlrepro.engine.device import claim_device
from vlrepro.engine.sharing import everywhere
from vlrepro.errors import say, some_of
from vlrepro.families.sign import evaluation
from vlrepro.families.sign.design import RECOGNISER
from vlrepro.families.sign.evaluation import Recognitions
from vlrepro.families.sign.examples import short_clips
from vlrepro.families.sign.language import Vocab, require_few_cut
from vlrepro.families.sign.model import Recognition
from vlrepro.families.sign.prepared import ClipSplit, reported_split
from vlrepro.families.sign.reader import Reader
from vlrepro.families.sign.rows import COLUMNS
from vlrepro.families.sign.settings import Params
from vlrepro.families.sign.stages import SENTENCES
from vlrepro.io.files import json_lines, write_text
from vlrepro.io.layout import MODELS, PREPARED, REPORTS
from vlrepro.pipeline.evaluating import SaveConfig, Scores

SHORT = REPORTS / "short_clips.jsonl"
_OUTPUTS = {"gloss": "string", "frames": "long[]", "text": "string?"}


def _write_lines(name: str, lines: Iterable[str]) -> None:
    write_text(SENTENCES / f"{name}.txt", "".join(f"{line}\n" for line in lines))


def require_room_for(texts: Sequence[str], vocab: Vocab, params: Params) -> None:
    """Refuses a search that would stop before the end of many translations."""
    most = params.decode.text.max_pieces
    lengths = [len(vocab.encode(text)) - 1 for text in texts]  # the end need not be written
    cut = [text for text, length in zip(texts, lengths, strict=True) if length > most]
    problem = f"are longer than the {most} tokens of decode.text.max_pieces"
    fix = f"Raise that to {max(lengths, default=most)}"
    require_few_cut(cut, len(texts), params.data.max_cut_share, problem, fix)


def _translation_metrics(
    params: Params, reader: Reader, split: ClipSplit, train: ClipSplit
) -> dict[str, Any]:
    texts = [text or "" for text in evaluation.of_each_clip(reader.text, split, "Translating")]
    _write_lines("text-references", split.texts)
    _write_lines("text-hypotheses", texts)
    poses = reader.recognition.design.poses
    return evaluation.text_metrics(split, texts, train, poses, params.scoring.level)


def _score(params: Params, reader: Reader, train: ClipSplit, valid: Recognitions) -> dict[str, Any]:
    split, design = reported_split(PREPARED, params.evaluate.split), reader.recognition.design
    short = {each.name: short_clips(each, design) for each in (train, split)}
    write_text(SHORT, json_lines(clip for clips in short.values() for clip in clips))
    about = {"split": split.name, "clips": len(split), "generated": split.about["generated"]}
    about |= {"too_short": len(short[split.name]), "too_short_in_training": len(short["train"])}
    about |= split.left_out()
    SENTENCES.mkdir(parents=True, exist_ok=True)
    if not len(split):
        say("No clip is held out, so nothing is scored. Raise data.valid_share.")
        return {"data": about}
    if split.name != params.evaluate.split:
        say(
            "There is no test split. These figures are from the validation split, which also "
            "chose the checkpoint and the decoding."
        )
    if names := [clip["name"] for clip in short[split.name]]:
        say(
            f"{len(names)} of the {split.name} clips are too short for their glosses, and are "
            f"scored with the errors that this causes: {some_of(names)}."
        )
    found = valid if split.name == "valid" else Recognitions.of(split, valid.model, valid.protocol)
    _write_lines("gloss-references", split.glosses)
    _write_lines("gloss-hypotheses", found.written(reader.decoder))
    scores = evaluation.gloss_metrics(found, reader.decoder, train)
    metrics = {"data": about | evaluation.overlaps(split, train) | scores.pop("data", {}), **scores}
    with_text = split.with_text()
    if reader.translation and (without := len(split) - len(with_text)):
        say(f"{without} of the {split.name} clips have no text, so BLEU and ROUGE leave them out.")
        metrics["data"]["clips_without_text"] = without
    if reader.translation and len(with_text):
        metrics["data"]["texts"] = len(with_text)
        metrics |= _translation_metrics(params, reader, with_text, train)
    return metrics


def evaluate(params: Params, save_config: SaveConfig) -> Scores:
    device = claim_device()
    splits = {name: ClipSplit(PREPARED, name) for name in SPLITS}
    train, model = splits["train"], everywhere(Recognition, MODELS / RECOGNISER, device)
    valid = Recognitions.of(splits["valid"], model, params.scoring.protocol)
    decoder = evaluation.choose_decoder(params.decode, train, valid)
    config = {
        "data_credit": train.about["credit"],
        "protocol": params.scoring.protocol,
        "gloss vocabulary": model.design.glosses.digest,
        "decode": decoder.described(),
        "longest_clip": max(len(clip) for split in splits.values() for clip in split.clips),
    }
    save_config(config)
    reader = everywhere(Reader.load, MODELS, device)
    if reader.translation:
        require_room_for(train.texts, reader.translation.vocab, params)
    metrics = _score(params, reader, train, valid)
    chosen = {key: decoder.settings()[key] for key in ("head", "gloss_model")}
    metrics["decode"] = {key: value for key, value in chosen.items() if value}
    settings = {"network": asdict(model.design.network), "decode": decoder.settings()}
    return Scores(metrics, COLUMNS, _OUTPUTS, settings)
