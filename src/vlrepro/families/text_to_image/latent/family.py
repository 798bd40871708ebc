"""Text-to-image in latents: a new PixArt transformer, or a published pipeline's denoiser."""

from dataclasses import replace

from vlrepro.families.text_to_image.cascade.family import FAMILY as CASCADE
from vlrepro.pipeline import stages
from vlrepro.pipeline.family import Family

_CARD = replace(
    CASCADE.card,
    title="Text-to-image latent diffusion",
    summary="A denoiser that draws from a prompt in the latents of a frozen VAE.",
    details=(*CASCADE.card.details, "vae.*"),
    baselines={
        "untouched": "Untouched model",
        **CASCADE.card.baselines,
        "reconstruction": "VAE reconstructions",
    },
)
_SHARED = "vlrepro.families.text_to_image"
_FROZEN = "models/text_encoder", "models/vae", "models/base"
_ENCODED = "data/prepared", "data/encoded/text_encoder", "data/encoded/vae", *_FROZEN
_LINK, _DOWNLOAD, _PREPROCESS = CASCADE.stages[:3]
_STAGES = (
    _LINK,
    stages.plain_stage(
        "base",
        ".stages.base.record_base",
        params=["denoiser"],
        weights=["denoiser.model"],
        outs=["models/base"],
    ),
    _DOWNLOAD,
    _PREPROCESS,
    stages.plain_stage(
        "encode",
        ".stages.encode.encode",
        foreach=["text_encoder", "vae"],
        params=["${key}", "data.image_size", "data.fit"],
        weights=["${key}.model"],
        deps=["data/raw", "data/prepared"],
        outs=["data/encoded/${key}", "models/${key}"],
        is_shared=True,
        workload=".workloads.encode",
    ),
    stages.training_stage(
        "train",
        ".stages.train.training",
        network="denoiser",
        params=["denoiser", "diffusion", "train", "preview"],
        weights=["denoiser.model"],
        harmless=["preview"],
        deps=_ENCODED,
        workload=".workloads.train",
    ),
    stages.evaluation_stage(
        ".stages.evaluate.evaluate",
        f"{_SHARED}.scoring.held_out_rows",
        params=["seed", "sampling"],
        weights=[
            "denoiser.model",
            "evaluate.dinov2",
            "evaluate.inception_weights",
            "evaluate.clip",
        ],
        deps=[*_ENCODED, "models/denoiser"],
        is_shared=True,
        workload=".workloads.evaluate",
    ),
    stages.generation_stage(
        ".stages.generate.generate", params=["sampling"], workload=".workloads.generate"
    ),
)
FAMILY = Family(
    card=_CARD,
    stages=_STAGES,
    reader=CASCADE.reader,
    export=CASCADE.export,
    suit_data=".starting.suit_data",
    page=f"{_SHARED}.page.build",
    assemble=".assembly.assemble",
    convert=".conversion.write_pipeline",
)
