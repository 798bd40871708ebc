"""Text-to-image: a cascade of diffusion U-Nets on a frozen T5."""

from vlrepro.pipeline import stages
from vlrepro.pipeline.card import FEATURE_DETAILS, Card, Measure
from vlrepro.pipeline.family import Family

_CARD = Card(
    title="Text-to-image diffusion cascade",
    summary="U-Nets that draw a small image from a prompt and then enlarge it, after Imagen.",
    measures=(
        Measure("Prompt match", "prompt_match.{who}", "higher", 3, items="prompt_match.prompts"),
        Measure(
            "Prompt match (DINOv2)",
            "dinov2_prompt_match.{who}",
            "higher",
            3,
            items="dinov2_prompt_match.prompts",
        ),
        Measure("Caption match", "caption_match.{who}", "higher", 3, items="caption_match.images"),
        Measure("Variety", "variety.{who}", "higher", 2, items="variety.images"),
        Measure(
            "Variety (DINOv2)", "dinov2_variety.{who}", "higher", 2, items="dinov2_variety.images"
        ),
        Measure("KID (DINOv2)", "dinov2.{who}.kid", "lower", 1, items="dinov2.images"),
        Measure(
            "Fréchet (DINOv2)", "dinov2.{who}.frechet_distance", "lower", 0, items="dinov2.images"
        ),
        Measure("FID", "inception.{who}.frechet_distance", "lower", 1, items="inception.images"),
        Measure("CLIP score", "clip_score.{who}", "higher", 2, items="clip_score.images"),
        Measure(
            "PSNR of *",
            "super_resolution.*.psnr.{who}",
            "higher",
            1,
            items="super_resolution.*.images",
        ),
        Measure(
            "KID of *",
            "super_resolution.*.kid.{who}",
            "lower",
            1,
            items="super_resolution.*.images",
        ),
    ),
    details=(
        *FEATURE_DETAILS,
        "*prompt_match.prompts",
        "*prompt_match.with_*",
        "super_resolution.*.images",
        "super_resolution.*.kid_margin.*",
        "clip_score.images",
        "caption_match.images",
        "*variety.images",
        "*variety.with_same_caption",
        "memorisation.*",
    ),
    baselines={
        "regression_baseline": "Regression from words",
        "copy_baseline": "Copied training image",
        "chance": "Chance",
        "real_floor": "Real images",
        "real": "Real images",
        "real_with_wrong_caption": "Real images, wrong caption",
        "bicubic": "Bicubic",
    },
    limits=(
        "It can reproduce training images.",
        "It draws only what its data shows, with that data's biases, and has no content filter.",
    ),
    caveats=(
        "The memorisation figure shows the training images that are nearest to its samples.",
        "Fréchet distances compare only between equal numbers of images and the same features.",
    ),
)
_READER = "vlrepro.pipeline.image_stages.open_data"
_ENCODED = "data/prepared", "data/encoded", "models/text_encoder"
_STAGES = (
    stages.image_link_stage(_READER),
    stages.image_download_stage(_READER),
    stages.image_preprocess_stage(),
    stages.plain_stage(
        "encode",
        "..stages.encode.encode",
        params=["text_encoder"],
        weights=["text_encoder.model"],
        deps=["data/prepared"],
        outs=["data/encoded", "models/text_encoder"],
        is_shared=True,
        workload="..workloads.encode",
    ),
    stages.training_stage(
        "train",
        "..stages.train.training",
        foreach="unets",
        network="${key}",
        folder="models/unets",
        params=["unets.${key}"],
        advisers=["unets.${key}.network.aids.teacher", "unets.${key}.selection.dinov2"],
        harmless=["unets.${key}.preview"],
        selecting=["unets.${key}.selection"],
        train_key="unets.${key}.train",
        deps=_ENCODED,
        workload="..workloads.train",
    ),
    stages.evaluation_stage(
        "..stages.evaluate.evaluate",
        "..scoring.held_out_rows",
        params=["seed", "unets", "sampling"],
        weights=["evaluate.dinov2", "evaluate.inception_weights", "evaluate.clip"],
        deps=[*_ENCODED, "models/unets"],
        is_shared=True,
        workload="..workloads.evaluate",
    ),
    stages.generation_stage(
        "..stages.generate.generate", params=["sampling"], workload="..workloads.generate"
    ),
)
FAMILY = Family(
    card=_CARD,
    params="..settings.Params",
    predictor="..predictor.Predictor",
    stages=_STAGES,
    page="..page.build",
    reader=_READER,
    export="vlrepro.data.prepared.export",
    suit_data="..starting.suit_data",
    fine_tune="..fine_tuning.fine_tune",
    assemble="..assembly.assemble",
    why_not_convertible=(
        "is a pixel cascade, whose U-Nets and continuous noise levels diffusers has no class "
        "for. Train with a latent preset (`vlrepro preset latent`) to convert the result."
    ),
)
