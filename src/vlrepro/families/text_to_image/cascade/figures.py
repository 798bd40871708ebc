"""The `generate` stage, which samples the prompts in params at every level of the cascade."""

from vlrepro.engine.device import claim_device
from vlrepro.engine.memory import Workload
from vlrepro.families.text_to_image.cascade.data import with_t5
from vlrepro.families.text_to_image.cascade.evaluate import sampling_workload
from vlrepro.families.text_to_image.cascade.predictor import CascadeModel
from vlrepro.families.text_to_image.cascade.settings import Params
from vlrepro.families.text_to_image.figures import save_prompt_sheet
from vlrepro.io.layout import MODELS


def generate(params: Params) -> None:
    """Save a contact sheet of samples for `generate.prompts`."""
    claim_device()
    save_prompt_sheet(CascadeModel(MODELS), params.generate, params.seed)


def workload(params: Params, processes: int) -> Workload:
    """Describe `generate` for the memory estimate."""
    return with_t5(sampling_workload(params, 1), params, 1)
