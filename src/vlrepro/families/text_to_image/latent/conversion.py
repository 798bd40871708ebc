"""Writes a latent model as a diffusers pipeline, which needs nothing of vlrepro."""

from pathlib import Path
from typing import Any

import diffusers
import transformers
from peft import get_peft_model_state_dict
from safetensors.torch import save_file

from vlrepro.errors import UserError
from vlrepro.families.text_to_image.latent.network import Denoiser
from vlrepro.families.text_to_image.latent.predictor import Predictor
from vlrepro.families.text_to_image.latent.sampling import latent_shape, scheduler_for
from vlrepro.pretrained.frozen import quiet

_WITHOUT_CHECKER = {
    "safety_checker": None,
    "feature_extractor": None,
    "requires_safety_checker": False,
}


def write_pipeline(predictor: Predictor, out: Path) -> dict[str, Any]:
    """Write the pipeline, with any LoRA merged in, and return the facts for its card.

    Among them is the call with which diffusers samples the same images as we do.
    """
    model = predictor.inner
    denoiser, sampling, config = model.denoiser.cpu(), model.sampling, model.denoiser.config
    # A model with a sampler of the user's own has edited code, and was refused for that.
    sampler = str(sampling.sampler)
    if sampler == "heun" or (config.is_flow and sampler == "euler"):
        raise UserError(
            f"{config.pipeline} has no scheduler that samples this model as {sampler} does. Set "
            "sampling.sampler in params.yaml to dpmpp or ddim, and run `dvc repro`. That retrains "
            "nothing."
        )
    parts = {
        "text_encoder": model.encoder.model.float(),  # a pipeline's parts must be of one type
        "tokenizer": model.encoder.tokenizer,
        "vae": model.vae.network,
        "scheduler": scheduler_for(config, sampler),
        config.part: denoiser.network,
        **(_WITHOUT_CHECKER if config.is_unet else {}),
    }
    with quiet(transformers.logging), quiet(diffusers.logging):
        if denoiser.adapter:
            _write_adapter(denoiser, out)
            denoiser.adapter.merge_and_unload()
        getattr(diffusers, config.pipeline)(**parts).save_pretrained(out)
    for file in out.rglob("*.safetensors"):
        file.chmod(0o644)  # safetensors lets only the owner read
    height, width = (side * config.vae_factor for side in latent_shape(config, sampling))
    call: dict[str, Any] = {
        "width": width,
        "height": height,
        "num_inference_steps": sampling.steps,
        "guidance_scale": sampling.guidance,
    }
    if not config.is_unet:
        call |= {
            "max_sequence_length": model.encoder.max_pieces,
            "use_resolution_binning": False,
            "clean_caption": False,
        }
    return {
        "network": "denoiser",  # its folder in the model
        "pipeline": config.pipeline,
        "is_unet": config.is_unet,
        "lora": config.lora,
        "call": call,
        "parts": {"text encoder": model.encoder.source.pinned, "VAE": model.vae.source.pinned},
    }


def _write_adapter(denoiser: Denoiser, out: Path) -> None:
    """Write the LoRA in peft's format, and in diffusers' own where its pipeline can load one."""
    adapter: Any = denoiser.adapter
    config = adapter.peft_config["default"]
    config.target_modules = sorted(config.target_modules)  # a set's order varies
    config.save_pretrained(out / "adapter")
    weights = get_peft_model_state_dict(adapter, save_embedding_layers=False)
    save_file(weights, out / "adapter" / "adapter_model.safetensors", {"format": "pt"})
    if denoiser.config.is_unet:
        # With its scale multiplied in, it means the same to every program that reads it.
        scale = config.lora_alpha / config.r
        layers = {
            name.removeprefix("base_model.model."): weight * (scale if ".lora_B." in name else 1)
            for name, weight in weights.items()
        }
        diffusers.StableDiffusionPipeline.save_lora_weights(out, unet_lora_layers=layers)
