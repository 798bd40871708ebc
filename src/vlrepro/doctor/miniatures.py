"""Each family's smoke preset, cut to a few steps, with generated data and tiny random encoders."""

import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from vlrepro.families.registry import find_family
from vlrepro.project.presets import render_preset

STEPS, RESUMED_FROM = 4, 2
_COLOURS = {"red": (220, 40, 40), "green": (40, 180, 70), "blue": (50, 80, 220)}
Changes = dict[str, Any]


def _pictures(stretch: int) -> str:
    """A third are wider by `stretch` halves of their side, and a third taller."""
    folder, rng = Path("pictures"), np.random.default_rng(0)
    folder.mkdir()
    for number in range(100):
        name, (top, left) = [*_COLOURS][number % 3], rng.integers(0, 10, 2)
        pixels = rng.integers(200, 256, (16, 16, 3), dtype=np.uint8)
        pixels[top : top + 6, left : left + 6] = _COLOURS[name]
        size = [(16, 16), (16 + 8 * stretch, 16), (16, 16 + 8 * stretch)][number // 3 % 3]
        Image.fromarray(pixels).resize(size).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(f"{name} square at {top} {left}")
    return str(folder)


def _t5() -> str:
    from transformers import T5Config, T5EncoderModel, T5Tokenizer

    tokens = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase, *string.digits]
    T5Tokenizer(vocab=[(token, -1.0) for token in tokens], extra_ids=0).save_pretrained("t5")
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    T5EncoderModel(T5Config(vocab_size=len(tokens), **sizes)).save_pretrained("t5")
    return "t5"


def _dinov2() -> str:
    from transformers import Dinov2Config, Dinov2Model

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    Dinov2Model(Dinov2Config(image_size=28, **sizes)).save_pretrained("dinov2")
    return "dinov2"


def _bert() -> str:
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained("bert")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **sizes)).save_pretrained(
        "bert"
    )
    return "bert"


def _parser() -> str:
    from vlrepro.families.captioner.parser import StandInParser

    StandInParser().save(Path("parser"))
    return "parser"


def _training(key: str, processes: int, **more: Any) -> Changes:
    values = {
        "steps": STEPS,
        "epochs": None,
        "batch_size": max(4, 2 * processes),
        "mixed_precision": True,
        "log_every_steps": 1,
        "validate_every_steps": STEPS,
        "validations_per_epoch": None,
        "checkpoint_every_steps": RESUMED_FROM,
    }
    return {f"{key}.{name}": value for name, value in (values | more).items()}


def _images(stretch: int = 0) -> Changes:
    shares = {"data.valid_share": 0.1, "data.test_share": 0.4}
    return {"data.source": _pictures(stretch), **shares, "evaluate.dinov2": _dinov2()}


def _text_to_image(processes: int) -> Changes:
    """Its second U-Net trains as those of `imagen` do."""
    large = {"optimizer": "adafactor", "sharded": True, "gradient_checkpointing": True}
    encoder = {"model": _t5(), "batch_size": 16, "precompute": False}
    return {
        **_images(),
        **{f"text_encoder.{key}": value for key, value in encoder.items()},
        **_training("unets.base.train", processes),
        **_training("unets.sr.train", processes, accumulation=2, **large),
        **{f"unets.{name}.preview.steps": 1 for name in ("base", "sr")},
        "data.storage": "jpeg",
        "sampling.steps": 2,
        "evaluate.batch_size": 8,
        "generate.prompts": ["red square"],
    }


def _vae() -> str:
    from diffusers import AutoencoderKL

    blocks = {
        f"{way.lower()}_block_types": [f"{way}{half}Block2D"] * 2
        for way, half in (("Down", "Encoder"), ("Up", "Decoder"))
    }
    AutoencoderKL(block_out_channels=[8, 8], norm_num_groups=4, **blocks).save_pretrained("vae")
    return "vae"


def _latent(processes: int) -> Changes:
    """With a wide, a tall and a square bucket."""
    return {
        **_images(stretch=6),
        **_training("train", processes, gradient_checkpointing=True, sharded=True),
        "text_encoder.model": _t5(),
        "text_encoder.batch_size": 16,
        "vae.model": _vae(),
        "vae.buckets.step": 8,
        "vae.buckets.max_aspect": 4,
        "data.image_size": 16,
        "denoiser.network.width": 16,
        "preview.steps": 1,
        "sampling.steps": 2,
        "evaluate.batch_size": 8,
        "generate.prompts": ["red square"],
    }


def _captioner(processes: int) -> Changes:
    return {
        **_training("train", processes),
        "scenes.train": 12,
        "scenes.valid": 4,
        "scenes.test": 6,
        "data.image_size": 28,
        "image_encoder.model": _dinov2(),
        "image_encoder.batch_size": 4,
        "text.parser": _parser(),
        "text.max_pieces": 32,  # an untrained decoder writes on to the end
        "decoder.dropout": 0.0,
        "decoder.order": "mixed",
        "comparisons.sentence_encoder": _bert(),
        "evaluate.batch_size": 4,
    }


def _autoencoder(processes: int) -> Changes:
    """A VAE, since rounding can flip a bit of a binary code, and with it much of a gradient."""
    training = _training("train", processes, sharded=True) | _training("prior.train", processes)
    return {**_images(), **training, "network.kind": "vae", "sampler.clusters": 2}


def _reasoning(processes: int) -> Changes:
    return {
        **_training("train", processes),
        "scenes.train": 4,
        "scenes.valid": 1,
        "scenes.test": 2,
        "text_only.steps_share": 1.0,
        "image_encoder.weights": None,
        "image_encoder.batch_size": 8,
        "network.dropout": 0.0,
        "evaluate.batch_size": 4,
        "evaluate.sentence_encoder": _bert(),
        "generate.count": 1,
    }


def _photos(processes: int) -> Changes:
    return {
        **_training("train", processes),
        "image_encoder.batch_size": 8,
        "scenes.train": 4,
        "scenes.valid": 1,
        "scenes.test": 2,
        "generate.count": 1,
        "image_encoder.model": _dinov2(),
        "text_encoder.model": _bert(),
        "network.dropout": 0.0,
        "network.feature_dropout": 0.0,
    }


def _sign(processes: int) -> Changes:
    return {
        **_training("train", processes),
        **_training("translation.train", processes),
        "signer.train": 8,
        "signer.valid": 2,
        "signer.test": 2,
        "generate.count": 1,
        "keypoints.streams": {"body": [0, 5, 6, 7, 8], "hands": [91, 95, 112, 116]},
        "keypoints.max_frames": 24,
        "data.max_rejected_share": 1.0,
        "data.max_cut_share": 1.0,
        **{f"network.{key}": [4] for key in ("widths", "query_widths")},
        **{f"network.{key}": [3] for key in ("kernels", "strides")},
        "network.dropout": 0.0,
        "translation.network.dropout": 0.0,
        "translation.validation_search.max_pieces": 3,
        "decode.text.max_pieces": 3,
    }


def _isolated(processes: int) -> Changes:
    sizes = {"signer.train": 8, "signer.valid": 2, "signer.test": 2, "generate.count": 1}
    return {**_training("train", processes), **sizes, "network.dropout": 0.0}


# Without dropout, which draws differently on each kind of device.
MINIATURES: dict[str, Callable[[int], Changes]] = {
    "text-to-image": _text_to_image,
    "text-to-image/latent": _latent,
    "captioner": _captioner,
    "autoencoder": _autoencoder,
    "reasoning": _reasoning,
    "reasoning/photos": _photos,
    "sign": _sign,
    "sign/isolated": _isolated,
}


def write_miniature(name: str, processes: int) -> None:
    """Into the working folder."""
    torch.manual_seed(0)
    changes = [*MINIATURES[name](processes).items()]
    family = find_family(name)
    preset = f"{family.variant}-smoke".lstrip("-")
    Path("params.yaml").write_text(render_preset(family, preset, changes), "utf-8")
