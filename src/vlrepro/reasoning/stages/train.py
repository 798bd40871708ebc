"""Trains the reasoner or, with the argument `text_only`, the baseline that sees no image."""

import sys
from dataclasses import asdict
from functools import partial

import torch

from vlrepro.data.hub import find_pretrained
from vlrepro.engine.device import claim_device
from vlrepro.engine.fit import Job
from vlrepro.engine.launch import in_each_process
from vlrepro.engine.processes import announce
from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.engine.weights import WEIGHTS, read_config
from vlrepro.files import hash_file
from vlrepro.params import read_params
from vlrepro.reasoning.examples import LabelledExamples, labelled_prompts, stored_regions
from vlrepro.reasoning.model import IMAGE_ENCODER, TEXT_ONLY, TOKENIZER, load_prompter
from vlrepro.reasoning.network import Reasoner, Sizes
from vlrepro.reasoning.prepared import QuestionSplit
from vlrepro.reasoning.pretrained import BERT_KEY, start_from_bert
from vlrepro.reasoning.prompts import Prompter
from vlrepro.reasoning.resnet import RegionEncoder
from vlrepro.reasoning.settings import FAMILY, Params
from vlrepro.reasoning.task import ChoiceTask
from vlrepro.stages import ENCODED, MODELS, PREPARED, REPORTS
from vlrepro.stopping import run_stage
from vlrepro.training import TrainingStage, train

_QUESTIONS_TO_MEASURE = 1000


def _warn_of_cuts(split: QuestionSplit, prompter: Prompter) -> None:
    examples = [split[row] for row in permutation(len(split), "cuts")[:_QUESTIONS_TO_MEASURE]]
    pairs = zip(*labelled_prompts(prompter, examples).values(), strict=True)
    if cut := sum(answers.is_cut or rationales.is_cut for answers, rationales in pairs):
        announce(
            f"network.max_pieces cuts the text of {cut} of {len(examples)} sampled training "
            "questions. Raise it if that is many."
        )


def train_network(params: Params, part: str) -> None:
    device = claim_device(params.train.deterministic, params.train.mixed_precision)
    sees, is_frozen = part != TEXT_ONLY, params.image_encoder.frozen
    splits = [QuestionSplit(PREPARED, name) for name in ("train", "valid")]
    prompter = load_prompter(MODELS, params.network)
    _warn_of_cuts(splits[0], prompter)
    data = {PREPARED.name: hash_file(PREPARED / "manifest.json")}
    data["pieces"] = hash_file(MODELS / TOKENIZER)
    if sees:
        data[ENCODED.name] = hash_file(ENCODED / "manifest.json")
    tuned = RegionEncoder.load(MODELS / IMAGE_ENCODER) if sees and not is_frozen else None
    pieces = max(prompter.tokenizer.get_vocab().values()) + 1
    sizes = Sizes(pieces, read_config(MODELS / IMAGE_ENCODER)["width"] if sees else None)
    torch.manual_seed(derive_seed("weights", params.seed))
    model = Reasoner(params.network, sizes, tuned)
    if bert := params.text.bert and find_pretrained(params.text.bert, BERT_KEY):
        start_from_bert(model, bert)
    stage = TrainingStage(
        family=FAMILY,
        name=f"train@{part}",
        params=params,
        sections=("text", "network", "train", *([] if sees else [TEXT_ONLY])),
        train_key="train",
        data=data,
        config={
            "settings": asdict(params.network),
            "sizes": asdict(sizes),
            "tuned": tuned is not None,
            "bert": bert.label if bert else None,
            "vocabulary": data["pieces"],
            "frozen encoder": hash_file(MODELS / IMAGE_ENCODER / WEIGHTS)
            if sees and is_frozen
            else None,
            **{key: splits[0].about[key] for key in ("image_size", "fit")},
        },
        model_folder=MODELS / part,
        curve_folder=REPORTS / "plots" / part,
        preview=None,
        must_match=("vocabulary", "frozen encoder"),
    )
    examples = (
        LabelledExamples(own, prompter, stored_regions(own, ENCODED, is_frozen) if sees else None)
        for own in splits
    )
    settings = params.train if sees else params.text_only.shortened(params.train, len(splits[0]))
    task = ChoiceTask(params.network.loss)
    train(stage, Job(model, task, next(examples), next(examples), settings, params.seed), device)


def main() -> None:
    in_each_process(partial(train_network, read_params(Params), sys.argv[1]))


if __name__ == "__main__":
    run_stage(main)
