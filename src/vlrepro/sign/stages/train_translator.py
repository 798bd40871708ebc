"""Trains the translator, starting from the trained recogniser."""

from functools import partial

import torch

from vlrepro.engine.device import claim_device
from vlrepro.engine.fit import Job
from vlrepro.engine.launch import in_each_process
from vlrepro.engine.optimizers import scale_rate
from vlrepro.engine.processes import is_leader
from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.weights import WEIGHTS, load_weights
from vlrepro.errors import say
from vlrepro.files import hash_file, hash_value, write_manifest
from vlrepro.params import read_params
from vlrepro.sign.design import RECOGNISER, TOKENIZER, TRANSLATOR, Design
from vlrepro.sign.examples import ClipExamples
from vlrepro.sign.language import Language, described, new_language, save_tokenizer
from vlrepro.sign.prepared import ClipSplit
from vlrepro.sign.settings import FAMILY, Params, TranslationSettings
from vlrepro.sign.translator import TranslationTask, Translator
from vlrepro.stages import MODELS, PREPARED, REPORTS
from vlrepro.stopping import run_stage
from vlrepro.training import TrainingStage, train

CURVES = REPORTS / "plots" / TRANSLATOR


def _new_translator(
    settings: TranslationSettings, design: Design, language: Language
) -> Translator:
    load_weights(recogniser := design.build(), MODELS / RECOGNISER)
    model = Translator(recogniser, language.model, settings.network.mapper)
    if language.gloss_vectors is not None and not model.reads_features:
        model.start_from(language.gloss_vectors)
    if settings.train.gradient_checkpointing and model.text.supports_gradient_checkpointing:
        model.text.gradient_checkpointing_enable({"use_reentrant": False})
    scale_rate(model.mapper, settings.mapper_rate)
    scale_rate(model.recogniser, settings.recogniser_rate)
    return model.train()


def train_translator(params: Params) -> None:
    settings = params.translation
    device = claim_device(settings.train.deterministic, settings.train.mixed_precision)
    training, valid = (ClipSplit(PREPARED, name).with_text() for name in ("train", "valid"))
    design = Design.read(MODELS / RECOGNISER)
    torch.manual_seed(derive_seed("translator", params.seed))
    language = new_language(settings.network, training.texts, design.glosses.names)
    model, pieces = _new_translator(settings, design, language), language.pieces
    stage = TrainingStage(
        family=FAMILY,
        name="train_translator",
        params=params,
        sections=("augment", "translation", "scoring.level"),
        train_key="translation.train",
        data={
            PREPARED.name: hash_file(PREPARED / "manifest.json"),
            RECOGNISER: hash_file(MODELS / RECOGNISER / WEIGHTS),
            "language": hash_value([language.label, pieces.digest]),
        },
        config={
            "mapper": settings.network.mapper,
            "started_from": language.label,
            "text_model": described(language.model),
            "text vocabulary": {"count": len(pieces.kept), "sha256": pieces.digest},
            "pieces": list(pieces.kept),
            "restored": pieces.restored,
            **design.described(),
        },
        model_folder=MODELS / TRANSLATOR,
        curve_folder=CURVES,
        preview=None,
        must_match=("gloss vocabulary", "text vocabulary", "keypoints", "clip_format"),
    )
    search, level = settings.validation_search, params.scoring.level
    task = TranslationTask(settings.label_smoothing, pieces, search, valid.texts, level)
    examples = [
        ClipExamples(split, design, augment, list(map(pieces.encode, split.texts)))
        for split, augment in ((training, params.augment), (valid, None))
    ]
    train(stage, Job(model, task, examples[0], examples[1], settings.train, params.seed), device)
    if is_leader():
        save_tokenizer(pieces.tokenizer, MODELS / TRANSLATOR / TOKENIZER)


def main() -> None:
    params = read_params(Params)
    if params.translation.enabled and len(ClipSplit(PREPARED, "train").with_text()):
        in_each_process(partial(train_translator, params))
        return
    reason = "no training clip has a text" if params.translation.enabled else "it is not enabled"
    say(f"Translation is skipped, since {reason}.")
    write_manifest(MODELS / TRANSLATOR / "config.json", {"skipped": reason})
    CURVES.mkdir(parents=True, exist_ok=True)


if __name__ == "__main__":
    run_stage(main)
