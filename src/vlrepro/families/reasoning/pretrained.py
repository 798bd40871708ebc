"""Starts the transformer from BERT's weights."""

import json
from typing import Any

import torch

from vlrepro.errors import UserError
from vlrepro.families.reasoning.network import Reasoner
from vlrepro.families.reasoning.settings import NetworkSettings
from vlrepro.pretrained.frozen import load_frozen, loading
from vlrepro.pretrained.hub import Pretrained

BERT_KEY = "params.yaml: text.bert"
_LAYER_PARTS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "widen": "intermediate.dense",
    "narrow": "output.dense",
    "norm": "output.LayerNorm",
}


def require_berts_shape(source: Pretrained, settings: NetworkSettings) -> None:
    with loading(source, BERT_KEY):
        config = json.loads((source.folder / "config.json").read_bytes())
        is_usual = config.get("intermediate_size") == 4 * config.get("hidden_size", 0)
        if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu") or not is_usual:
            raise ValueError("it is not a BERT of the usual shape")
    limits = {
        "width": (config["hidden_size"], True),
        "heads": (config["num_attention_heads"], True),
        "layers": (config["num_hidden_layers"], False),
        "max_pieces": (config["max_position_embeddings"], False),
    }
    for key, (theirs, is_exact) in limits.items():
        if (ours := getattr(settings, key)) > theirs or (is_exact and ours != theirs):
            raise UserError(
                f"params.yaml: network.{key} is {ours}, but {source.label} has {theirs}. "
                f"Write {theirs}{'' if is_exact else ' or less'}, or set text.bert to null."
            )


@torch.no_grad()
def start_from_bert(model: Reasoner, source: Pretrained) -> None:
    """Its first layers, if the model has fewer."""
    from transformers import BertModel

    require_berts_shape(source, model.settings)
    bert: Any = load_frozen(BertModel, source, BERT_KEY, add_pooling_layer=False)
    tables = {"pieces": "word", "positions": "position", "segments": "token_type"}
    for ours, theirs in tables.items():
        table = model.get_parameter(f"{ours}.weight")
        given = bert.get_parameter(f"embeddings.{theirs}_embeddings.weight")[: len(table)]
        table[: len(given)] = given
    model.norm.load_state_dict(bert.embeddings.LayerNorm.state_dict())
    for layer, given in zip(model.layers, bert.encoder.layer, strict=False):
        for ours, theirs in _LAYER_PARTS.items():
            layer.get_submodule(ours).load_state_dict(given.get_submodule(theirs).state_dict())
    if model.regions is not None:
        # The words start as BERT knows them, and the regions as faint as its embeddings.
        model.regions.for_text.weight.zero_()
        model.regions.for_regions.weight.fill_(model.pieces.weight.std())
