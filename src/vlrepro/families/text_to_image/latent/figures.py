"""The `generate` stage, which samples the prompts in params."""

from vlrepro.engine.device import claim_device
from vlrepro.engine.memory import Workload
from vlrepro.families.text_to_image.figures import save_prompt_sheet
from vlrepro.families.text_to_image.latent.data import with_encoder
from vlrepro.families.text_to_image.latent.evaluate import sampling_workload
from vlrepro.families.text_to_image.latent.predictor import LatentModel
from vlrepro.families.text_to_image.latent.settings import Params
from vlrepro.io.layout import MODELS


def generate(params: Params) -> None:
    """Save a contact sheet of samples for `generate.prompts`."""
    claim_device()
    save_prompt_sheet(LatentModel(MODELS), params.generate, params.seed)


def workload(params: Params, processes: int) -> Workload:
    """Describe `generate` for the memory estimate."""
    side = params.data.image_size
    shape = params.sampling.height or side, params.sampling.width or side
    return with_encoder(sampling_workload(params, shape, 1), params, 1)
