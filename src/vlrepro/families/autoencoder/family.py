"""The autoencoder: binary or Gaussian codes for images."""

from vlrepro.pipeline import stages
from vlrepro.pipeline.card import FEATURE_DETAILS, Card, Measure
from vlrepro.pipeline.family import Family

_CARD = Card(
    title="Image autoencoder",
    summary="A convolutional autoencoder with binary or Gaussian codes, which reconstructs, "
    "samples and edits.",
    measures=(
        Measure("PSNR", "reconstruction.{who}.psnr", "higher", digits=1, items="data.images"),
        Measure("SSIM", "reconstruction.{who}.ssim", "higher", digits=3, items="data.images"),
        Measure("Denoising PSNR", "denoising.{who}.psnr", "higher", digits=1, items="data.images"),
        Measure(
            "Fréchet of samples (*)",
            "*.{who}.frechet_distance",
            "lower",
            digits=0,
            model="correlated",
            items="*.images",
        ),
    ),
    details=(
        *FEATURE_DETAILS,
        "code.*",
        *(
            f"{task}.*.{name}"
            for task in ("reconstruction", "denoising")
            for name in ("loss", "pooled_psnr", "ssim")
        ),
    ),
    baselines={
        "mean_image": "Mean image",
        "input": "Corrupted input",
        "clustered": "Clustered sampler",
        "independent": "Independent codes (the prior)",
        "real_floor": "Real images",
    },
    limits=(
        "Its samples are far from real images, and its codes keep only what the training data "
        "varies in.",
        "An edit also changes whatever goes with the attribute in the training data.",
    ),
    caveats=(
        "Fréchet distances compare only between equal numbers of images and the same features.",
    ),
)
_READER = ".source.open_data"
_STAGES = (
    stages.image_link_stage(_READER),
    stages.image_download_stage(_READER),
    stages.image_preprocess_stage(),
    stages.training_stage(
        "train",
        ".stages.train.training",
        network="network",
        params=[*stages.FRAMING, "network", "corruption", "train"],
        deps=["data/prepared"],
        workload=".workloads.train",
    ),
    stages.plain_stage(
        "codes",
        ".stages.codes.fit_codes",
        params=["sampler", "attributes"],
        deps=["data/raw/index.parquet", "data/prepared", "models/network"],
        outs=["data/codes", "models/latents"],
    ),
    stages.evaluation_stage(
        ".stages.evaluate.evaluate",
        ".stages.evaluate.held_out_rows",
        params=["seed"],
        weights=["evaluate.dinov2", "evaluate.inception_weights"],
        deps=["data/prepared", "models/network", "models/latents"],
        is_shared=True,
    ),
    stages.generation_stage(
        ".stages.generate.generate",
        params=["data.source", "evaluate.split"],
        deps=["data/prepared"],
    ),
)
FAMILY = Family(
    card=_CARD,
    stages=_STAGES,
    page=".page.build",
    reader=_READER,
    export="vlrepro.data.export.export",
)
