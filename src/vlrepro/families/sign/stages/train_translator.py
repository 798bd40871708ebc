"""Trains the translator, starting from the trained recogniser."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from vlrepro.engine.fit import Job
from vlrepro.engine.optimizers import scale_rate
from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.weights import load_weights
from vlrepro.families.sign.design import RECOGNISER, TOKENIZER, Design
from vlrepro.families.sign.examples import ClipDataset
from vlrepro.families.sign.language import (
    Language,
    Vocab,
    described,
    new_language,
    require_few_cut,
    save_tokenizer,
)
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.settings import Params, TranslationSettings
from vlrepro.families.sign.translator import TranslationTask, Translator
from vlrepro.io.layout import MODELS, PREPARED
from vlrepro.pipeline.training import Training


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


def cut_texts(texts: Sequence[str], vocab: Vocab, longest: int, params: Params) -> list[str]:
    """Finds the texts that the text model cannot learn in full, and refuses too many."""
    cut = [
        text
        for text in texts
        if not vocab.can_spell(text, params.scoring.level) or len(vocab.encode(text)) > longest
    ]
    problem = "cannot be spelt by the text model's tokenizer, or are too long for that model"
    fix = "Choose a translation.network.model that knows their language, or null for a new one"
    require_few_cut(cut, len(texts), params.data.max_cut_share, problem, fix)
    return cut


def training(params: Params, device: torch.device) -> Training:
    settings, design = params.translation, Design.read(MODELS / RECOGNISER)
    train, valid = (ClipSplit(PREPARED, name).with_text() for name in ("train", "valid"))
    torch.manual_seed(derive_seed("translator", params.seed))
    language = new_language(settings.network, train.texts, design.glosses.names)
    model, vocab = _new_translator(settings, design, language), language.vocab
    cut = cut_texts(train.texts, vocab, model.longest, params)
    config = {
        "tallies": {"cut": [len(cut), len(train)]},
        "mapper": settings.network.mapper,
        "started_from": language.label,
        "text_model": described(language.model),
        "text vocabulary": {"count": len(vocab.kept), "sha256": vocab.digest},
        "pieces": list(vocab.kept),
        "restored": vocab.restored,
        **design.described(),
    }
    search, level = settings.validation_search, params.scoring.level
    task = TranslationTask(settings.label_smoothing, vocab, search, valid.texts, level)
    datasets = [
        ClipDataset(split, design, augment, list(map(vocab.encode, split.texts)))
        for split, augment in ((train, params.augment), (valid, None))
    ]
    job = Job(model, task, datasets[0], datasets[1], settings.train, params.seed)
    return Training(
        replace(job, may_skip_weights=settings.network.model is not None),  # some drop layers
        config,
        must_match=("gloss vocabulary", "text vocabulary", "keypoints", "clip_format"),
        save_more=lambda folder: save_tokenizer(vocab.tokenizer, folder / TOKENIZER),
    )


def reason_to_skip(params: Params) -> str | None:
    if not params.translation.enabled:
        return "it is not enabled"
    return None if len(ClipSplit(PREPARED, "train").with_text()) else "no training clip has a text"
