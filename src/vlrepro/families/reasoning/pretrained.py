"""Other people's weights: a ResNet's for the regions, and BERT's for the transformer."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from vlrepro.data.hub import Pretrained, find_pretrained, load_frozen, loading
from vlrepro.errors import UserError
from vlrepro.families.reasoning.network import Reasoner
from vlrepro.families.reasoning.resnet import RegionEncoder
from vlrepro.families.reasoning.settings import ImageEncoderSettings, NetworkSettings

BERT_KEY = "params.yaml: text.bert"
_RESNET_KEY = "params.yaml: image_encoder.weights"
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


def _resnet_weights(folder: Path) -> dict[str, Tensor]:
    if not (path := folder / "model.safetensors").is_file():
        raise ValueError(f"it has no {path.name}")
    return {name: weight for name, weight in load_file(path).items() if not name.startswith("fc.")}


def new_region_encoder(settings: ImageEncoderSettings) -> tuple[RegionEncoder, str | None]:
    """Also names its weights. timm stores ResNets under torchvision's keys."""
    torch.manual_seed(0)
    encoder = RegionEncoder(settings.architecture, settings.weights is not None)
    if settings.weights is None:
        return encoder, None
    source = find_pretrained(settings.weights, _RESNET_KEY)
    with loading(source, _RESNET_KEY):
        weights = _resnet_weights(source.folder)
    try:
        encoder.resnet.load_state_dict(weights)
    except RuntimeError:
        raise UserError(
            f"{_RESNET_KEY} is {settings.weights}, which is not timm's {settings.architecture}. "
            f"Name one such as timm/{settings.architecture}.a1_in1k, or change "
            "image_encoder.architecture."
        ) from None
    return encoder, source.label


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
