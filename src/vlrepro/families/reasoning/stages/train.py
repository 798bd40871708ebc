"""Trains the reasoner or, as `text_only`, the baseline that sees no image."""

from dataclasses import asdict

import torch

from vlrepro.engine.fit import Job
from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.weights import WEIGHTS, read_config
from vlrepro.families.reasoning.examples import LabelledDataset, stored_regions
from vlrepro.families.reasoning.layout import IMAGE_ENCODER, TEXT_ONLY, TOKENIZER
from vlrepro.families.reasoning.limits import tally_cuts
from vlrepro.families.reasoning.model import load_prompter
from vlrepro.families.reasoning.network import Reasoner, Sizes, as_customised
from vlrepro.families.reasoning.prepared import QuestionSplit
from vlrepro.families.reasoning.pretrained import BERT_KEY, start_from_bert
from vlrepro.families.reasoning.resnet import RegionEncoder
from vlrepro.families.reasoning.settings import Params
from vlrepro.families.reasoning.task import ChoiceTask
from vlrepro.io.files import hash_file
from vlrepro.io.layout import ENCODED, MODELS, PREPARED
from vlrepro.pipeline.training import Training
from vlrepro.pretrained.hub import find_pretrained


def training(params: Params, device: torch.device, part: str) -> Training:
    sees, is_frozen = part != TEXT_ONLY, params.image_encoder.frozen
    splits = [QuestionSplit(PREPARED, name) for name in ("train", "valid")]
    prompter = load_prompter(MODELS, params.network)
    limit = f"network.max_pieces, {params.network.max_pieces}"
    tallies = tally_cuts(
        splits[0], prompter.is_cut, params.data.max_cut_share, limit, "Raise network.max_pieces"
    )
    tuned = RegionEncoder.load(MODELS / IMAGE_ENCODER) if sees and not is_frozen else None
    vocabulary_size = max(prompter.tokenizer.get_vocab().values()) + 1
    sizes = Sizes(vocabulary_size, read_config(MODELS / IMAGE_ENCODER)["width"] if sees else None)
    torch.manual_seed(derive_seed("weights", params.seed))
    model = Reasoner(params.network, sizes, tuned)
    if bert := params.text.bert and find_pretrained(params.text.bert, BERT_KEY):
        start_from_bert(model, bert)
    frozen = hash_file(MODELS / IMAGE_ENCODER / WEIGHTS) if sees and is_frozen else None
    config = {
        "settings": asdict(params.network),
        "sizes": asdict(sizes),
        "tuned": tuned is not None,
        "bert": bert.label if bert else None,
        "vocabulary": hash_file(MODELS / TOKENIZER),
        "frozen encoder": frozen,
        "tallies": tallies,
        **{key: splits[0].about[key] for key in ("image_size", "fit")},
    }
    train, valid = (
        LabelledDataset(
            split, prompter, stored_regions(split, ENCODED, is_frozen) if sees else None
        )
        for split in splits
    )
    settings = params.train if sees else params.text_only.shortened(params.train, len(splits[0]))
    task = ChoiceTask(params.network.loss)
    job = Job(as_customised(model), task, train, valid, settings, params.seed)
    return Training(job, config, must_match=("vocabulary", "frozen encoder"))
