"""Scores the latent model."""

from dataclasses import asdict

import torch

from vlrepro.data.encoded import check_encoded
from vlrepro.engine.device import claim_device
from vlrepro.engine.sharing import everywhere
from vlrepro.families.text_to_image.latent.denoiser import Denoiser
from vlrepro.families.text_to_image.latent.design import PIPELINE_KEY, published_design
from vlrepro.families.text_to_image.latent.evaluation import LatentEvaluation
from vlrepro.families.text_to_image.latent.loading import load_denoiser
from vlrepro.families.text_to_image.latent.settings import Params
from vlrepro.families.text_to_image.latent.stages import CAPTIONS, VAE
from vlrepro.families.text_to_image.latent.stages.inputs import read_empty_prompt, read_splits
from vlrepro.families.text_to_image.scoring import score_model
from vlrepro.io.layout import MODELS
from vlrepro.pipeline.evaluating import SaveConfig, Scores
from vlrepro.pretrained.pipelines import Published
from vlrepro.pretrained.text_encoders import LIMIT
from vlrepro.pretrained.vae import Vae


def _untouched(model: Denoiser, reference: str, device: torch.device) -> Denoiser:
    design = published_design(pipeline := Published.find(reference, PIPELINE_KEY))
    if model.adapter:
        return model.without_lora(design)
    return Denoiser(design, pipeline.weights(design.part)).to(device).eval()


def evaluate(params: Params, save_config: SaveConfig) -> Scores:
    check_encoded(CAPTIONS, params.data.max_cut_share, LIMIT)
    splits = read_splits(device := claim_device(), "train", params.evaluate.split)
    save_config(
        {
            "sampling": asdict(params.sampling),
            "framing": {"fit": params.data.fit, "background": params.data.background},
            "buckets": asdict(params.vae.buckets),
            "data_credit": splits[0].prepared.credit,
        }
    )
    denoisers = {"model": (model := everywhere(load_denoiser, MODELS, device))}
    if params.denoiser.model:
        denoisers["untouched"] = everywhere(_untouched, model, params.denoiser.model, device)
    vae = everywhere(Vae.load, VAE, device)
    evaluation = LatentEvaluation(params, denoisers, vae, read_empty_prompt(), splits)
    return score_model(evaluation, device, params)
