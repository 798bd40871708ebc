"""Trains the transformer or, as `text_only`, the baseline that sees no image."""

import json
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlrepro.engine.fit import Job
from vlrepro.engine.memory import Workload
from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.weights import WEIGHTS, read_config
from vlrepro.errors import UserError
from vlrepro.families.reasoning.data import LabelledDataset, tally_cuts
from vlrepro.families.reasoning.model import IMAGE_ENCODER, TEXT_ONLY
from vlrepro.families.reasoning.prepared import QuestionSplit, stored_regions
from vlrepro.families.reasoning.prompts import placeholder_batch
from vlrepro.families.reasoning.questions import VCR_CHOICES
from vlrepro.families.reasoning.task import ChoiceTask
from vlrepro.families.reasoning.transformer.data import build_region_encoder, placeholder_pixels
from vlrepro.families.reasoning.transformer.network import (
    Reasoner,
    RegionEncoder,
    Sizes,
    build_network,
)
from vlrepro.families.reasoning.transformer.prompts import (
    PADDING,
    TEXT_LIMIT,
    TOKENIZER,
    Prompt,
    load_prompter,
    pack,
)
from vlrepro.families.reasoning.transformer.settings import NetworkSettings, Params
from vlrepro.io.files import hash_file
from vlrepro.io.layout import ENCODED, MODELS, PREPARED
from vlrepro.pipeline.training import Training
from vlrepro.pretrained import weightless
from vlrepro.pretrained.frozen import load_frozen, loading
from vlrepro.pretrained.hub import Pretrained, find_pretrained

_BERT_KEY = "params.yaml: text.bert"
# Our names for BERT's embeddings, and for the parts of its layers.
_BERT_EMBEDDINGS = {"pieces": "word", "positions": "position", "segments": "token_type"}
_BERT_LAYER_PARTS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "widen": "intermediate.dense",
    "narrow": "output.dense",
    "norm": "output.LayerNorm",
}


def training(params: Params, device: torch.device, part: str) -> Training:
    """Set up the training of the model's `part`, which is `network` or `text_only`."""
    sees_images, is_frozen = part != TEXT_ONLY, params.image_encoder.frozen
    train, valid = QuestionSplit(PREPARED, "train"), QuestionSplit(PREPARED, "valid")
    prompter = load_prompter(MODELS, params.network)
    limit, fix = f"{TEXT_LIMIT}, {params.network.max_pieces}", f"Raise {TEXT_LIMIT}"
    tallies = tally_cuts(train, prompter.is_cut, params.data.max_cut_share, limit, fix)

    encoder_folder = MODELS / IMAGE_ENCODER
    tuned = RegionEncoder.load(encoder_folder) if sees_images and not is_frozen else None
    frozen_hash = hash_file(encoder_folder / WEIGHTS) if sees_images and is_frozen else None
    sizes = Sizes(
        pieces=max(prompter.tokenizer.get_vocab().values()) + 1,
        appearance=read_config(encoder_folder)["width"] if sees_images else None,
    )
    bert = find_pretrained(params.text.bert, _BERT_KEY) if params.text.bert else None
    initialise = partial(start_from_bert, source=bert) if bert else None
    torch.manual_seed(derive_seed("weights", params.seed))  # again, after building the ResNet
    network = build_network(params.network, sizes, tuned, initialise)

    def dataset(split: QuestionSplit) -> LabelledDataset:
        regions = stored_regions(split, ENCODED, is_frozen) if sees_images else None
        return LabelledDataset(split, prompter, regions)

    settings = params.train if sees_images else params.text_only.shortened(params.train, len(train))
    task = ChoiceTask(params.network.loss)
    job = Job(network, task, dataset(train), dataset(valid), settings, params.seed)
    config = {
        "settings": asdict(params.network),
        "sizes": asdict(sizes),
        "tuned": tuned is not None,
        "bert": bert.label if bert else None,
        "vocabulary": hash_file(MODELS / TOKENIZER),
        "frozen encoder": frozen_hash,
        "tallies": tallies,
        "image_size": train.about["image_size"],
        "fit": train.about["fit"],
    }
    return Training(job, config, must_match=("vocabulary", "frozen encoder"))


@torch.no_grad()
def start_from_bert(network: Reasoner, source: Pretrained) -> None:
    """Copy BERT's weights into the network: its first layers, if the network has fewer."""
    from transformers import BertModel

    _require_shape_of_bert(source, network.settings)
    bert: Any = load_frozen(BertModel, source, _BERT_KEY, add_pooling_layer=False)
    for ours, theirs in _BERT_EMBEDDINGS.items():
        table = network.get_parameter(f"{ours}.weight")
        given = bert.get_parameter(f"embeddings.{theirs}_embeddings.weight")[: len(table)]
        table[: len(given)] = given
    network.norm.load_state_dict(bert.embeddings.LayerNorm.state_dict())
    for layer, given in zip(network.layers, bert.encoder.layer, strict=False):
        for ours, theirs in _BERT_LAYER_PARTS.items():
            layer.get_submodule(ours).load_state_dict(given.get_submodule(theirs).state_dict())
    if network.regions is not None:
        # The words start as BERT knows them, and the regions as faint as its embeddings.
        network.regions.for_text.weight.zero_()
        network.regions.for_regions.weight.fill_(network.pieces.weight.std())


def _require_shape_of_bert(source: Pretrained, settings: NetworkSettings) -> None:
    with loading(source, _BERT_KEY):
        config = json.loads((source.folder / "config.json").read_bytes())
        is_bert = config.get("model_type") == "bert" and config.get("hidden_act") == "gelu"
        if not is_bert or config.get("intermediate_size") != 4 * config.get("hidden_size", 0):
            raise ValueError("it is not a BERT of the usual shape")
    exactly = {"width": config["hidden_size"], "heads": config["num_attention_heads"]}
    at_most = {
        "layers": config["num_hidden_layers"],
        "max_pieces": config["max_position_embeddings"],
    }
    for key, theirs in (exactly | at_most).items():
        ours = getattr(settings, key)
        if ours > theirs or (key in exactly and ours != theirs):
            allowed = theirs if key in exactly else f"{theirs} or less"
            raise UserError(
                f"params.yaml: network.{key} is {ours}, but {source.label} has {theirs}. "
                f"Write {allowed}, or set text.bert to null."
            )


def workload(params: Params, processes: int, part: str) -> Workload:
    """Describe training with the longest text and most objects, for the estimate of memory."""
    settings, encoder = params.network, build_region_encoder(params.image_encoder)
    sees_images = part != TEXT_ONLY
    is_tuned = sees_images and not params.image_encoder.frozen
    pieces = params.text.vocabulary
    if reference := params.text.bert or params.text.tokenizer:
        pieces = weightless.config_of(reference).get_text_config().vocab_size
    slots = 1 + settings.max_objects
    sequences = [[PADDING] * settings.max_pieces] * VCR_CHOICES
    prompt = Prompt(sequences, list(range(slots)), np.zeros((slots, 4)), False, False)

    def batch(count: int) -> dict[str, Tensor]:
        tensors = placeholder_batch(prompt, pack, count)
        if is_tuned:
            tensors["regions"] = placeholder_pixels(params, count * slots)
        elif sees_images:
            tensors["regions"] = torch.empty(count * slots, encoder.width)
        return tensors

    sizes = Sizes(pieces, encoder.width if sees_images else None)
    return Workload(
        model=build_network(settings, sizes, encoder if is_tuned else None),
        task=ChoiceTask(settings.loss),
        batch=batch,
        limits={"network.max_pieces": 16, "network.max_objects": 1},
    )
