"""Writes a latent model as a diffusers pipeline, which needs nothing of vlrepro."""

from pathlib import Path
from typing import Any

import diffusers
import transformers
from peft import get_peft_model_state_dict
from safetensors.torch import save_file

from vlrepro.families.text_to_image.latent.denoiser import Denoiser
from vlrepro.families.text_to_image.latent.predictor import Predictor
from vlrepro.families.text_to_image.latent.sampling import scheduler_for
from vlrepro.pretrained.frozen import quiet

_WITHOUT_CHECKER = {
    "safety_checker": None,
    "feature_extractor": None,
    "requires_safety_checker": False,
}


def _write_adapter(denoiser: Denoiser, out: Path) -> None:
    """In peft's format, and in diffusers' own where its pipeline can load one."""
    adapter: Any = denoiser.adapter
    config = adapter.peft_config["default"]
    config.target_modules = sorted(config.target_modules)  # a set's order varies
    config.save_pretrained(out / "adapter")
    weights = get_peft_model_state_dict(adapter, save_embedding_layers=False)
    save_file(weights, out / "adapter" / "adapter_model.safetensors", {"format": "pt"})
    if denoiser.design.is_unet:
        # With its scale multiplied in, it means the same to every program that reads it.
        scale = config.lora_alpha / config.r
        layers = {
            name.removeprefix("base_model.model."): weight * (scale if ".lora_B." in name else 1)
            for name, weight in weights.items()
        }
        diffusers.StableDiffusionPipeline.save_lora_weights(out, unet_lora_layers=layers)


def write_pipeline(predictor: Predictor, out: Path) -> dict[str, Any]:
    """A LoRA is merged into it. Returns what its card needs: the call that draws as we do."""
    ours = predictor._pipeline
    denoiser, sampling, design = ours.denoiser.cpu(), ours.sampling, ours.denoiser.design
    parts = {
        "text_encoder": ours.encoder.model.float(),  # a pipeline's parts must be of one type
        "tokenizer": ours.encoder.tokenizer,
        "vae": ours.vae.network,
        "scheduler": scheduler_for(design, sampling.sampler),
        design.part: denoiser.network,
        **(_WITHOUT_CHECKER if design.is_unet else {}),
    }
    with quiet(transformers.logging), quiet(diffusers.logging):
        if denoiser.adapter:
            _write_adapter(denoiser, out)
            denoiser.adapter.merge_and_unload()
        getattr(diffusers, design.pipeline)(**parts).save_pretrained(out)
    for file in out.rglob("*.safetensors"):
        file.chmod(0o644)  # safetensors lets only the owner read
    height, width = (side * design.vae_factor for side in design.latent_shape(sampling))
    call: dict[str, Any] = {"width": width, "height": height}
    call |= {"num_inference_steps": sampling.steps, "guidance_scale": sampling.guidance}
    if not design.is_unet:
        call |= {"max_sequence_length": ours.encoder.max_pieces}
        call |= {"use_resolution_binning": False, "clean_caption": False}
    return {
        "pipeline": design.pipeline,
        "is_unet": design.is_unet,
        "lora": design.lora,
        "call": call,
        "parts": {"text encoder": ours.encoder.source.pinned, "VAE": ours.vae.source.pinned},
    }
